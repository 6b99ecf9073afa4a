// Partitions runs by user, queue, node and the other keys.
#pragma once

#include <algorithm>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <vector>

#include "aggregate/runs.hpp"
#include "aggregate/totals.hpp"

namespace pbsmem::summary {

using RowRange = std::span<const NodeRow* const>;

/// A group of this many rows has its statistics computed once, and stored.
constexpr std::size_t kMinLargeGroupSize = 256;

/// The least value that `percent` of `values` do not exceed (nearest rank). Reorders `values`,
/// which a previous call may have partitioned at `min_percent`.
template <class Values>
std::optional<typename Values::value_type> select_percentile(Values& values, std::int64_t percent,
                                                             std::int64_t min_percent = 0) {
  if (values.empty()) return std::nullopt;
  const auto get_position = [&values](std::int64_t rank) {
    return values.begin() + (std::ssize(values) * rank - 1) / 100;
  };
  std::nth_element(get_position(min_percent), get_position(percent), values.end());
  return *get_position(percent);
}

/// Calls `visit` for each row. A group's rows are scattered over memory, so it prefetches.
void visit_rows(RowRange rows, auto visit) {
  constexpr std::size_t kPrefetchDistance = 16;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    if (index + kPrefetchDistance < rows.size()) prefetch_row(*rows[index + kPrefetchDistance]);
    if (index + kPrefetchDistance / 2 < rows.size()) {
      const NodeRow* const sister = rows[index + kPrefetchDistance / 2]->next_node;
      if (sister != nullptr) prefetch_row(*sister);
    }
    visit(*rows[index]);
  }
}

/// Over the measured runs.
struct Percentiles {
  std::optional<Bytes> peak_p50;
  std::optional<Bytes> peak_p95;
  std::optional<Bytes> peak_max;
  std::optional<double> cap_share_p50;
};

struct GroupStatistics {
  JobTotals totals;
  Percentiles percentiles;
};

/// A view of one group. Statistics are computed on first use and last as long as the view, so a
/// table of a million groups stores none.
class Group {
 public:
  Group(const Dataset& dataset, RowRange rows, RowScope scope, const GroupStatistics* statistics)
      : dataset_(dataset), rows_(rows), scope_(scope), stored_statistics_(statistics) {}

  const Dataset& get_dataset() const { return dataset_; }
  RowRange get_rows() const { return rows_; }
  const NodeRow& get_first_row() const { return *rows_.front(); }
  MemoryUsage get_usage(const NodeRow& row) const { return compute_usage(dataset_, row, scope_); }
  const MemoryUsage& get_first_usage() const;
  const GroupStatistics& get_statistics() const {
    if (stored_statistics_ != nullptr) return *stored_statistics_;
    return statistics_ ? *statistics_ : compute_statistics();
  }
  const JobTotals& get_totals() const { return get_statistics().totals; }
  const Percentiles& get_percentiles() const { return get_statistics().percentiles; }

 private:
  const GroupStatistics& compute_statistics() const;

  const Dataset& dataset_;
  RowRange rows_;
  RowScope scope_;
  const GroupStatistics* stored_statistics_;  ///< null for a small group
  mutable std::optional<MemoryUsage> first_usage_;
  mutable std::optional<GroupStatistics> statistics_;
};

class Grouping {
 public:
  /// With GroupKey::node, a run is in a group for each of its nodes that passes the filter.
  /// Without keys, each run is a group, and `runs` must outlive the grouping.
  Grouping(const Dataset& dataset, RowRange runs, GroupKeys keys);

  const GroupKeys& get_keys() const { return keys_; }
  std::size_t count_groups() const { return keys_.empty() ? runs_.size() : offsets_.size() - 1; }
  RowRange get_rows(std::size_t index) const {
    if (keys_.empty()) return runs_.subspan(index, 1);
    return RowRange(rows_).subspan(offsets_[index], offsets_[index + 1] - offsets_[index]);
  }
  Group get_group(std::size_t index) const;
  /// For a caller that will visit the groups `get_index(0)`, `get_index(1)` and so on. Each level
  /// of indirection is fetched some steps before the next.
  void prefetch_groups(auto get_index) const {
    if (!keys_.empty()) __builtin_prefetch(&offsets_[get_index(kPrefetchGroupCount)]);
    __builtin_prefetch(static_cast<const void*>(get_rows(get_index(9)).data()));
    for (const NodeRow* row : get_rows(get_index(6)) | std::views::take(12)) prefetch_row(*row);
    __builtin_prefetch(&dataset_->strings[get_rows(get_index(4)).front()->name]);
    __builtin_prefetch(dataset_->strings[get_rows(get_index(2)).front()->name].data());
    for (const NodeRow* row : get_rows(get_index(3)) | std::views::take(12)) {
      __builtin_prefetch(row->ids);
      __builtin_prefetch(&dataset_->allocations[row->allocation].node_count);
      if (row->next_node != nullptr) prefetch_row(*row->next_node);
    }
  }
  static constexpr std::size_t kPrefetchGroupCount = 12;

 private:
  void store_large_group_statistics();

  const Dataset* dataset_;
  GroupKeys keys_;
  RowScope scope_;
  RowRange runs_;
  RowList rows_;                        ///< ordered by group
  std::vector<std::uint32_t> offsets_;  ///< of each group in `rows_`, and of the end
  std::unordered_map<std::size_t, GroupStatistics> large_group_statistics_;
};

/// False for `array` and `month`, whose text is derived.
inline bool is_stored_key(GroupKey key) { return key != GroupKey::array && key != GroupKey::month; }
/// StringId{} unless the key is stored.
StringId get_key_id(const Dataset& dataset, const NodeRow& row, GroupKey key);

}  // namespace pbsmem::summary
