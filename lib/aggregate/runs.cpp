#include "aggregate/runs.hpp"

#include <algorithm>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>

#include "aggregate/parallel.hpp"
#include "aggregate/row_builder.hpp"
#include "base/text.hpp"

namespace pbsmem::summary {
namespace {

using RowSpan = std::span<NodeRow*>;

bool is_from_accounting(const NodeRow* row) { return row->source == EntrySource::accounting; }

/// Identifies a run of a job: its start time or its run count.
std::string_view get_run_suffix(const NodeRow& row) {
  const std::string_view run_id = row.get_short_run_id();
  return run_id.substr(run_id.rfind('+') + 1);
}

void copy_measurement(const NodeRow& source, NodeRow& target) {
  target.peak = source.peak;
  target.unreclaimable_peak = source.unreclaimable_peak;
  target.required = source.required;
  target.cap_share = source.cap_share;
  target.killing_scenarios = source.killing_scenarios;
  target.is_lower_bound = source.is_lower_bound;
  target.has_upper_bound = source.has_upper_bound;
  target.has_breach = source.has_breach || target.has_breach;
}

/// Copies of a run can differ: a late epilogue adds its line to the sampler's, a record lacks a
/// sister that did not report, and a user can edit a record.
class RunMerger {
  /// Breaks ties, so that the order of reading changes nothing.
  auto get_content(const NodeRow& row) const {
    const auto& strings = dataset_.strings;
    const Allocation& allocation = dataset_.allocations[row.allocation];
    const Request& request = allocation.request;
    const JobLabels& labels = dataset_.labels[row.labels];
    return std::tuple(
        row.end_time.convert_to_optional(), row.peak.convert_to_optional(),
        row.walltime.convert_to_optional(), row.get_verdict(),
        row.exit_status.convert_to_optional(), row.unreclaimable_peak, row.required,
        row.killing_scenarios, row.get_short_job_id(),
        std::array{row.is_lower_bound, row.has_upper_bound, row.was_refused, row.has_breach},
        std::tie(strings[row.node], strings[labels.user], strings[labels.group],
                 strings[labels.account], strings[labels.queue], strings[row.name],
                 strings[row.advice]),
        std::tie(allocation.cores, allocation.node_count, allocation.node_reserved, request.mem,
                 request.pmem, request.vmem, request.pvmem, request.nodes, request.select));
  }

  /// Orders rows by descending `get_rank`.
  auto make_comparator(auto get_rank) const {
    return [this, get_rank](const NodeRow* left, const NodeRow* right) {
      const auto order = get_rank(*left) <=> get_rank(*right);
      return order != 0 ? order > 0 : get_content(*left) > get_content(*right);
    };
  }

 public:
  explicit RunMerger(const Dataset& dataset) : dataset_(dataset) {}

  /// `rows` has every row with one hash of its job number.
  void merge_job(RowSpan rows) {
    for (NodeRow* row : rows) row->is_selected_run = false;
    const auto get_identity = [this](const NodeRow* row) {
      return std::tuple(is_from_accounting(row), row->get_short_run_id(),
                        dataset_.labels[row->labels].server);
    };
    const auto is_same_run = [&](const NodeRow* left, const NodeRow* right) {
      return get_identity(left) == get_identity(right);
    };
    std::ranges::sort(rows, {}, get_identity);
    measured_runs_.clear();
    accounting_runs_.clear();
    for (const auto run_rows : rows | std::views::chunk_by(is_same_run)) {
      NodeRow* const run = merge_run(RowSpan(run_rows.begin(), run_rows.end()));
      (is_from_accounting(run) ? accounting_runs_ : measured_runs_).push_back(run);
    }
    for (const NodeRow* run : measured_runs_) drop_accounting_copy(*run);
  }

 private:
  NodeRow* merge_run(RowSpan rows) const {
    NodeRow* const head = *std::ranges::min_element(
        rows, make_comparator([](const NodeRow& row) {
          return std::tuple(row.outcome != RunOutcome::unknown, static_cast<bool>(row.exit_status),
                            EntrySource{row.source}, static_cast<bool>(row.peak));
        }));
    const RowSpan nodes = select_best_node_rows(rows);
    const auto head_node =
        std::ranges::find_if(nodes, [&](const NodeRow* row) { return is_same_node(*row, *head); });
    if (head_node != nodes.end()) {
      copy_measurement(**head_node, *head);
      *head_node = head;
    }

    ScenarioMask killing_scenarios = 0;
    for (const NodeRow* row : nodes) killing_scenarios |= row->killing_scenarios;
    head->killing_scenarios = killing_scenarios;
    for (NodeRow* sister : nodes) {
      if (sister == head) continue;
      NodeRow merged = *head;
      merged.has_breach = false;
      copy_measurement(*sister, merged);
      merged.killing_scenarios = killing_scenarios;
      merged.node = sister->node;
      merged.allocation = sister->allocation;
      merged.matches_node_filter = sister->matches_node_filter;
      *sister = merged;
      head->next_node = sister;
    }
    head->is_selected_run =
        head->matches_job_filter &&
        std::ranges::any_of(nodes, [](const NodeRow* row) { return row->matches_node_filter; });
    return head;
  }

  /// Moves the best row of each node to the front of `rows`, and returns those.
  RowSpan select_best_node_rows(RowSpan rows) const {
    std::ranges::sort(rows, make_comparator([this](const NodeRow& row) {
                        return std::tuple(get_short_host_name(row), static_cast<bool>(row.peak),
                                          !row.is_lower_bound,
                                          row.outcome != RunOutcome::no_epilogue,
                                          EntrySource{row.source});
                      }));
    auto end = rows.begin();
    auto host_start = rows.begin();
    for (NodeRow* row : rows) {
      if (host_start != end && get_short_host_name(**host_start) != get_short_host_name(*row)) {
        host_start = end;
      }
      const auto is_duplicate = [&](const NodeRow* other) { return is_same_node(*other, *row); };
      if (std::none_of(host_start, end, is_duplicate)) *end++ = row;
    }
    return {rows.begin(), end};
  }

  /// Ids may lack the server, and a run id's suffix may differ, so the nearest end time decides.
  void drop_accounting_copy(const NodeRow& run) {
    // An epilogue, a stage-out and two clocks lie between the two end times.
    constexpr auto kMaxEndDifference = 15min;
    const auto get_distance = [&](const NodeRow* copy) {
      const bool is_same_job =
          dataset_.labels[copy->labels].user == dataset_.labels[run.labels].user &&
          get_job_number(copy->get_short_run_id()) == get_job_number(run.get_short_run_id());
      const bool is_same_suffix = get_run_suffix(*copy) == get_run_suffix(run);
      const auto difference = copy->end_time && run.end_time
                                  ? std::chrono::abs(*copy->end_time - *run.end_time)
                                  : std::chrono::seconds::max();
      const bool is_other_run = !is_same_job || (!is_same_suffix && difference > kMaxEndDifference);
      return std::tuple(is_other_run, !is_same_suffix, difference);
    };
    const auto nearest = std::ranges::min_element(accounting_runs_, {}, get_distance);
    if (nearest == accounting_runs_.end() || std::get<0>(get_distance(*nearest))) return;
    (*nearest)->is_selected_run = false;
    accounting_runs_.erase(nearest);
  }

  /// One row may name the node with its domain, and another without.
  std::string_view get_short_host_name(const NodeRow& row) const {
    std::string_view name = dataset_.strings[row.node];
    return consume_token(name, '.');
  }

  bool is_same_node(const NodeRow& left, const NodeRow& right) const {
    return left.node == right.node ||
           is_same_host(dataset_.strings[left.node], dataset_.strings[right.node]);
  }

  const Dataset& dataset_;
  std::vector<NodeRow*> measured_runs_;
  std::vector<NodeRow*> accounting_runs_;
};

constexpr std::size_t kShardCount = 2048;
using HashedRow = std::pair<std::uint32_t, NodeRow*>;

/// The rows that may share a job with another, by the low bits of their hash. Most jobs have one.
std::vector<std::vector<HashedRow>> find_merge_candidates(Dataset& dataset) {
  JobHashSet present(dataset.count_rows() * 16);
  JobHashSet repeated = present;
  for (const RowPartition& partition : dataset.partitions) {
    for (std::size_t index = 0; const std::uint32_t hash : partition.job_hashes) {
      present.prefetch_ahead(partition.job_hashes, index);
      repeated.prefetch_ahead(partition.job_hashes, index++);
      (present.may_contain_hash(hash) ? repeated : present).insert_hash(hash);
    }
  }
  std::vector<std::vector<HashedRow>> shards(kShardCount);
  for (RowPartition& partition : dataset.partitions) {
    auto row = partition.rows.begin();
    const std::vector<std::uint32_t> hashes = std::move(partition.job_hashes);
    for (std::size_t index = 0; const std::uint32_t hash : hashes) {
      repeated.prefetch_ahead(hashes, index++);
      if (repeated.may_contain_hash(hash)) shards[hash % kShardCount].emplace_back(hash, &*row);
      ++row;
    }
  }
  return shards;
}

}  // namespace

void merge_runs(Dataset& dataset) {
  std::vector<std::vector<HashedRow>> shards = find_merge_candidates(dataset);
  run_tasks_in_parallel(kShardCount, [&](std::size_t shard_index) {
    std::vector<HashedRow>& shard = shards[shard_index];
    if (shard.empty()) return;
    std::ranges::sort(shard, {}, &HashedRow::first);
    for (const HashedRow& row : shard) prefetch_row(*row.second);
    for (const HashedRow& row : shard) __builtin_prefetch(row.second->ids);
    RunMerger merger(dataset);
    std::vector<NodeRow*> rows;
    const auto has_same_hash = [](auto& left, auto& right) { return left.first == right.first; };
    for (const auto job : shard | std::views::chunk_by(has_same_hash)) {
      if (job.size() == 1) continue;
      rows.resize(job.size());
      std::ranges::transform(job, rows.begin(), &HashedRow::second);
      merger.merge_job(rows);
    }
  });
}

RowList select_runs(const Dataset& dataset, const TimeRange& period) {
  std::vector<RowList> lists(std::max<std::size_t>(dataset.partitions.size(), 1));
  run_tasks_in_parallel(dataset.partitions.size(), [&](std::size_t index) {
    const RowDeque& rows = dataset.partitions[index].rows;
    RowList runs;
    // Reserved pages that are never written cost nothing, whereas growing would copy.
    runs.reserve(index == 0 ? dataset.count_rows() : rows.size());
    for (const NodeRow& row : rows) {
      if (row.is_selected_run && period.contains_time(row.end_time.convert_to_optional())) {
        runs.push_back(&row);
      }
    }
    lists[index] = std::move(runs);
  });
  RowList runs = std::move(lists.front());
  for (const RowList& list : lists | std::views::drop(1)) runs.append_range(list);
  return runs;
}

}  // namespace pbsmem::summary
