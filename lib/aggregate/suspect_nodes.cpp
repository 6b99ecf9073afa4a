#include "aggregate/suspect_nodes.hpp"

#include <algorithm>
#include <cmath>

#include "aggregate/parallel.hpp"

namespace pbsmem::summary {
namespace {

double compute_log_likelihood(FailureCounts sample) {
  const auto compute_term = [&](double count) {
    return count > 0 ? count * std::log(count / sample.total) : 0;
  };
  return compute_term(sample.failed) + compute_term(sample.total - sample.failed);
}

/// `cluster` includes `node`, and `node_count` nodes are being tested.
bool has_excess_failures(FailureCounts node, FailureCounts cluster, std::size_t node_count) {
  constexpr double kMinFailures = 5;
  constexpr double kMinRateRatio = 2;
  constexpr double kFalsePositivesPerCluster = 0.01;

  const FailureCounts peers{cluster.failed - node.failed, cluster.total - node.total};
  if (node.failed < kMinFailures || peers.total == 0) return false;
  if (node.failed / node.total < kMinRateRatio * peers.failed / peers.total) return false;
  // A likelihood-ratio test of two rates against one; exp(-log_ratio) bounds the p-value.
  const double log_ratio = compute_log_likelihood(node) + compute_log_likelihood(peers) -
                           compute_log_likelihood(cluster);
  return log_ratio > std::log(static_cast<double>(node_count) / kFalsePositivesPerCluster);
}

}  // namespace

std::vector<FailureOutlierNode> find_failure_outlier_nodes(const Grouping& nodes) {
  std::vector<FailureOutlierNode> candidates(nodes.count_groups());
  run_tasks_in_parallel(candidates.size(), [&](std::size_t index) {
    const Group group = nodes.get_group(index);
    const StringId node = group.get_first_row().node;
    candidates[index] = {node,
                         group.get_dataset().strings[node],
                         {static_cast<double>(group.get_totals().count_failures()),
                          static_cast<double>(group.get_totals().job_count)}};
  });
  FailureCounts cluster;
  for (const FailureOutlierNode& candidate : candidates) {
    cluster = {cluster.failed + candidate.counts.failed, cluster.total + candidate.counts.total};
  }
  // Highest rate first, and a suspect is no peer of the next: one node that fails thousands of
  // jobs would otherwise mask every other.
  std::ranges::sort(candidates, std::greater(), [](const FailureOutlierNode& candidate) {
    return std::pair(candidate.counts.failed / candidate.counts.total, candidate.name);
  });
  std::vector<FailureOutlierNode> suspects;
  for (const FailureOutlierNode& candidate : candidates) {
    if (!has_excess_failures(candidate.counts, cluster, candidates.size())) continue;
    cluster = {cluster.failed - candidate.counts.failed, cluster.total - candidate.counts.total};
    suspects.push_back(candidate);
  }
  for (FailureOutlierNode& suspect : suspects) suspect.peer_counts = cluster;
  std::ranges::sort(suspects, {}, &FailureOutlierNode::name);
  return suspects;
}

}  // namespace pbsmem::summary
