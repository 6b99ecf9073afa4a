#include "render/recommendation_text.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace pbsmem {
namespace {

std::string format_queue_violation(const RecommendationReason& reason) {
  if (reason.core_count > 0) {
    return fmt::format("The job's queue does not allow {}={}", reason.resource, reason.core_count);
  }
  return fmt::format("The job's queue does not allow {}={}: its {} is {}", reason.resource,
                     format_qsub_size(reason.required),
                     reason.required > reason.available ? "maximum" : "minimum",
                     format_qsub_size(reason.available));
}

std::string format_reason(const RecommendationReason& reason, const std::string& queue) {
  const std::string node = format_display_name(reason.node);
  const std::string required = format_bytes(reason.required);
  const std::string available = format_bytes(reason.available);
  switch (reason.code) {
    case ReasonCode::node_too_small:
    case ReasonCode::allowance_too_small:
      return fmt::format(
          "This kind of node is too small: the job needs at least {}, and {} {} {}. Use a larger "
          "node, or split the work.",
          required, node, reason.code == ReasonCode::node_too_small ? "has" : "allows", available);
    case ReasonCode::pmem_exceeds_node:
      return fmt::format(
          "The job needs pmem={}, which is booked for each core, and {} {}. Ask for {}, or use a "
          "larger node.",
          format_qsub_size(reason.required), node,
          reason.core_count > 0 ? "has room for " + format_count(reason.core_count, "such core")
                                : "has less than that",
          reason.core_count > 0 ? "fewer cores on a node" : "pvmem in its place");
    case ReasonCode::mem_exceeds_node:
      return fmt::format(
          "The scheduler counts reserved and shared memory against mem, so the job would need "
          "mem={}, more than this kind of node has. Ask for pvmem in its place, or use a larger "
          "node.",
          format_qsub_size(reason.required));
    case ReasonCode::exceeds_queue_limit:
      return format_queue_violation(reason) +
             ". No queue that is open to all users would take the job: ask the administrators, or "
             "split the work.";
    case ReasonCode::needs_other_queue:
      return fmt::format("{}. Submit it with qsub -q {}, which takes it.",
                         format_queue_violation(reason), format_display_name(queue));
    case ReasonCode::capped_at_queue_limit:
      return fmt::format(
          "The queue allows at most {}={}, so the advice has less margin than usual.",
          reason.resource, format_qsub_size(reason.available));
    case ReasonCode::pvmem_overbooks_node:
      return fmt::format(
          "Maui and Moab book pvmem for each core: {} on a node that has {}. If the job then never "
          "starts, ask for fewer cores or a larger node.",
          required, available);
    case ReasonCode::keep_task_count:
      return fmt::format(
          "The extra cores are for their memory. If the script starts a task for each core, as "
          "mpirun and pbsdsh do, keep the task count at {}.",
          reason.core_count);
    case ReasonCode::covers_data_segment:
      return fmt::format(
          "The advice is well above the peak because {} limits a process's data segment, used or "
          "not, and that reached {}.",
          reason.resource, required);
    case ReasonCode::covers_summed_rss:
      return fmt::format(
          "The advice is well above the peak because the scheduler may kill a job by the sum of "
          "its processes' RSS, which reached {}.{}",
          required,
          reason.available > 0_B ? fmt::format(" If your site does not, {} in all is enough.",
                                               format_qsub_size(reason.available))
                                 : "");
    case ReasonCode::covers_whole_job:
      return fmt::format(
          "The advice is well above one process's size because, with cgroups, {} x {} limits all "
          "of the job's processes on a node together.",
          reason.resource, reason.core_count);
    case ReasonCode::covers_upper_bound:
      return fmt::format(
          "The advice covers {}, the most that the job may have held between two samples.",
          required);
  }
  return {};
}

std::string format_location(int line) {
  return line == kCommandLine ? "on the qsub command line"
                              : fmt::format("on line {} of the script", line);
}

/// A second line for a resource may have no effect, so the existing one is named.
std::string format_edits(const Recommendation& recommendation) {
  std::vector<ResourceChange> changes = recommendation.changes;
  std::erase_if(changes,
                [](const ResourceChange& change) { return change.value == change.old_value; });
  std::vector<std::string> edits;
  if (!recommendation.request) {
    for (const ResourceChange& change : changes)
      edits.push_back(fmt::format("{}={}", change.name, change.value));
    if (edits.empty()) return {};
    const auto line = changes.front().line;
    return fmt::format("In the job's -L request{}, use {}.",
                       line ? " " + format_location(*line) : "", fmt::join(edits, ":"));
  }
  for (auto change = changes.begin(); change != changes.end(); ++change) {
    if (!change->line) continue;
    const auto next = std::find_if(change + 1, changes.end(), [](const ResourceChange& other) {
      return other.line.has_value();
    });
    const bool shares_line = next != changes.end() && next->line == change->line;
    edits.push_back(
        fmt::format("{}={}{}", change->name, format_display_name(change->old_value, 60),
                    shares_line ? "" : " " + format_location(change->line.value_or(kCommandLine))));
  }
  return edits.empty() ? "" : fmt::format("The advice replaces {}.", fmt::join(edits, " and "));
}

}  // namespace

std::vector<std::string> format_recommendation(const Recommendation& recommendation) {
  std::vector<std::string> sentences;
  for (const RecommendationReason& reason : recommendation.reasons) {
    std::string sentence = format_reason(reason, recommendation.queue);
    if (!std::ranges::contains(sentences, sentence)) sentences.push_back(std::move(sentence));
  }
  if (std::string edits = format_edits(recommendation); !edits.empty())
    sentences.push_back(std::move(edits));
  return sentences;
}

}  // namespace pbsmem
