#include "aggregate/group.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <numeric>
#include <utility>

#include "aggregate/parallel.hpp"

namespace pbsmem::summary {
namespace {

/// A job id without its array index: "52[" and "]".
std::pair<std::string_view, std::string_view> split_at_array_index(std::string_view job_id) {
  const std::size_t start = job_id.find('[');
  const std::size_t end = job_id.find(']', start);
  if (end == job_id.npos) return {job_id, {}};
  return {job_id.substr(0, start + 1), job_id.substr(end)};
}

/// Equal for equal keys, and for every key but `array` only for those.
std::size_t get_key_code(const Dataset& dataset, const NodeRow& row, GroupKey key) {
  if (key == GroupKey::array) {
    return hash_text(split_at_array_index(row.get_short_job_id()).first);
  }
  if (is_stored_key(key)) return std::to_underlying(get_key_id(dataset, row, key));
  if (!row.end_time) return 0;
  const std::chrono::year_month_day date(std::chrono::floor<std::chrono::days>(*row.end_time));
  return static_cast<int>(date.year()) * 12 + static_cast<unsigned>(date.month());
}

/// As assign_group_indices(), by a table with an element for each string.
std::vector<std::uint32_t> assign_indices_by_string(const Dataset& dataset, RowRange rows,
                                                    GroupKey key) {
  std::vector<std::uint32_t> indices(rows.size());
  run_ranges_in_parallel(rows.size(), [&](std::size_t start, std::size_t end) {
    visit_rows(rows.subspan(start, end - start), [&](const NodeRow& row) {
      indices[start++] = std::to_underlying(get_key_id(dataset, row, key));
    });
  });
  std::vector<std::uint32_t> group_numbers(dataset.strings.count_values());
  std::uint32_t group_count = 0;
  for (std::uint32_t& index : indices) {
    std::uint32_t& number = group_numbers[index];
    if (number == 0) number = ++group_count;
    index = number - 1;
  }
  return indices;
}

/// The index of each row's group, in order of first occurrence.
[[gnu::flatten]] std::vector<std::uint32_t> assign_group_indices(const Dataset& dataset,
                                                                 RowRange rows,
                                                                 const GroupKeys& keys) {
  if (keys.size() == 1 && is_stored_key(keys[0]) &&
      dataset.strings.count_values() < rows.size() * 8) {
    return assign_indices_by_string(dataset, rows, keys[0]);
  }
  const auto has_equal_key = [&dataset](const NodeRow& left, const NodeRow& right, GroupKey key) {
    if (key != GroupKey::array) {
      return get_key_code(dataset, left, key) == get_key_code(dataset, right, key);
    }
    return split_at_array_index(left.get_short_job_id()) ==
               split_at_array_index(right.get_short_job_id()) &&
           dataset.labels[left.labels].server == dataset.labels[right.labels].server;
  };
  IdTable table;
  RowList first_rows;
  std::vector<std::uint32_t> indices;
  // Reserved pages that are never written cost nothing, whereas growing would copy.
  first_rows.reserve(rows.size());
  indices.reserve(rows.size());
  visit_rows(rows, [&](const NodeRow& row) {
    std::uint64_t hash = 0;
    for (const GroupKey key : keys) hash = combine_hash(hash, get_key_code(dataset, row, key));
    indices.push_back(table.find_or_insert_id(hash, [&](std::uint32_t index) {
      return std::ranges::all_of(
          keys, [&](GroupKey key) { return has_equal_key(row, *first_rows[index], key); });
    }));
    if (indices.back() == first_rows.size()) first_rows.push_back(&row);
  });
  return indices;
}

RowList list_node_rows(RowRange runs) {
  RowList rows;
  rows.reserve(runs.size() * 2);
  for (const NodeRow* run : runs) {
    for (const NodeRow* node = run; node != nullptr; node = node->next_node) {
      if (node->matches_node_filter) rows.push_back(node);
    }
  }
  return rows;
}

}  // namespace

StringId get_key_id(const Dataset& dataset, const NodeRow& row, GroupKey key) {
  switch (key) {
    case GroupKey::user: return dataset.labels[row.labels].user;
    case GroupKey::group: return dataset.labels[row.labels].group;
    case GroupKey::account: return dataset.labels[row.labels].account;
    case GroupKey::queue: return dataset.labels[row.labels].queue;
    case GroupKey::node: return row.node;
    case GroupKey::name: return row.name;
    default: return {};
  }
}

const MemoryUsage& Group::get_first_usage() const {
  return first_usage_ ? *first_usage_ : first_usage_.emplace(get_usage(get_first_row()));
}

[[gnu::flatten]] const GroupStatistics& Group::compute_statistics() const {
  GroupStatistics& statistics = statistics_.emplace();
  boost::container::small_vector<Bytes, 16> peaks;
  boost::container::small_vector<float, 16> cap_shares(rows_.size(),
                                                       boost::container::default_init);
  peaks.reserve(rows_.size());
  visit_rows(rows_, [&](const NodeRow& row) {
    const MemoryUsage usage = get_usage(row);
    // A branch on whether a job has a cap would be unpredictable.
    cap_shares[statistics.totals.capped_count] = usage.cap_share;
    statistics.totals.add_run(row, usage);
    if (usage.peak) peaks.push_back(*usage.peak);
  });
  cap_shares.resize(statistics.totals.capped_count);
  statistics.percentiles = {select_percentile(peaks, 50), select_percentile(peaks, 95, 50),
                            select_percentile(peaks, 100, 95), select_percentile(cap_shares, 50)};
  return statistics;
}

Grouping::Grouping(const Dataset& dataset, RowRange runs, GroupKeys keys)
    : dataset_(&dataset),
      keys_(std::move(keys)),
      scope_(std::ranges::contains(keys_, GroupKey::node) ? RowScope::node : RowScope::run),
      runs_(runs) {
  if (keys_.empty()) return;
  const RowList node_rows = scope_ == RowScope::node ? list_node_rows(runs) : RowList();
  const RowRange rows = scope_ == RowScope::node ? node_rows : runs;
  const std::vector<std::uint32_t> indices = assign_group_indices(dataset, rows, keys_);

  // A counting sort, which moves each offset from its group's end to its start.
  offsets_.resize(indices.empty() ? 1 : std::ranges::max(indices) + 2);
  for (const std::uint32_t index : indices) ++offsets_[index];
  std::partial_sum(offsets_.begin(), offsets_.end(), offsets_.begin());
  rows_.resize(rows.size());
  for (std::size_t position = rows.size(); position-- > 0;) {
    rows_[--offsets_[indices[position]]] = rows[position];
  }
  store_large_group_statistics();
}

Group Grouping::get_group(std::size_t index) const {
  const RowRange rows = get_rows(index);
  const bool is_large = rows.size() >= kMinLargeGroupSize;
  return {*dataset_, rows, scope_, is_large ? &large_group_statistics_.at(index) : nullptr};
}

void Grouping::store_large_group_statistics() {
  std::vector<std::pair<RowRange, GroupStatistics*>> groups;
  for (std::size_t index = 0; index < count_groups(); ++index) {
    if (get_rows(index).size() < kMinLargeGroupSize) continue;
    groups.emplace_back(get_rows(index), &large_group_statistics_[index]);
  }
  run_tasks_in_parallel(groups.size(), [&](std::size_t task) {
    const auto [rows, statistics] = groups[task];
    *statistics = Group(*dataset_, rows, scope_, nullptr).get_statistics();
  });
}

}  // namespace pbsmem::summary
