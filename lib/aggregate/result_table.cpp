#include "aggregate/result_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "aggregate/natural_order.hpp"
#include "aggregate/parallel.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "scheduler/array_range.hpp"

namespace pbsmem::summary {
namespace {

constexpr double kUnknownRank = std::numeric_limits<double>::infinity();

/// Ascending. Most comparisons end at the two numbers, without a visit to the row.
struct [[gnu::packed, gnu::aligned(4)]] SortEntry {
  double rank = 0;
  std::uint64_t identity_prefix = 0;
  std::uint32_t group_index = 0;
};

/// The job number and array index of an id, in an order that agrees with
/// compare_in_natural_order(). Other text follows all ids, and unknown comes last.
std::uint64_t compute_id_prefix(std::string_view text) {
  constexpr std::uint64_t kLast = std::numeric_limits<std::uint64_t>::max();
  std::uint32_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) {
    return text.empty() ? kLast : kLast - 1;
  }
  const std::optional<int> index = get_array_index(text);
  return std::uint64_t{number} << 32 | (index ? static_cast<std::uint32_t>(*index) + 1 : 0);
}

void rank_entries_by_text(const ResultTable& table, const Column& column,
                          std::vector<SortEntry>& entries) {
  const auto is_before = [](const std::string& left, const std::string& right) {
    return compare_in_natural_order(left, right) < 0;
  };
  // Each entry first holds the index of its distinct text, and then that text's rank.
  std::map<std::string, std::size_t, decltype(is_before)> indices;
  for (SortEntry& entry : entries) {
    std::string text(get_cell_text(column.get_value(table.groups->get_group(entry.group_index))));
    entry.rank =
        static_cast<double>(indices.try_emplace(std::move(text), indices.size()).first->second);
  }
  std::vector<double> ranks(indices.size());
  for (double rank = 0; const auto& [text, index] : indices) {
    ranks[index] = text.empty() ? kUnknownRank : ++rank;
  }
  for (SortEntry& entry : entries) entry.rank = ranks[static_cast<std::size_t>(entry.rank)];
}

/// With several keys, the first one alone leaves many ties, so the prefix holds the ranks of two.
std::uint64_t compute_identity_prefix(const ResultTable& table, const Group& group) {
  const GroupKeys& keys = table.groups->get_keys();
  const std::vector<std::uint32_t>& ranks = group.get_dataset().string_ranks;
  if (keys.empty() || !is_stored_key(keys[0]) || ranks.empty()) {
    return compute_id_prefix(get_cell_text(table.columns.front().get_value(group)));
  }
  const auto get_rank = [&](GroupKey key) -> std::uint64_t {
    return ranks[std::to_underlying(get_key_id(group.get_dataset(), group.get_first_row(), key))];
  };
  return get_rank(keys[0]) << 32 | (keys.size() > 1 ? get_rank(keys[1]) : 0);
}

std::vector<SortEntry> make_sort_entries(const ResultTable& table, const Column& column) {
  std::vector<SortEntry> entries(table.groups->count_groups());
  run_ranges_in_parallel(entries.size(), [&](std::size_t start, std::size_t end) {
    for (std::size_t index = start; index < end; ++index) {
      if (index + Grouping::kPrefetchGroupCount < end) {
        table.groups->prefetch_groups([index](std::size_t step) { return index + step; });
      }
      const Group group = table.groups->get_group(index);
      entries[index] = {
          column.is_text ? 0 : -get_cell_number(column.get_value(group)).value_or(-kUnknownRank),
          compute_identity_prefix(table, group), static_cast<std::uint32_t>(index)};
    }
  });
  if (column.is_text && &column != &table.columns.front())
    rank_entries_by_text(table, column, entries);
  return entries;
}

}  // namespace

Group ResultTable::get_row(std::size_t position) const {
  if (position + Grouping::kPrefetchGroupCount < rows.size()) {
    groups->prefetch_groups([&](std::size_t step) { return rows[position + step]; });
  }
  return groups->get_group(rows[position]);
}

std::string_view get_default_sort_column(const Query& query) {
  return query.what_if ? "would_kill" : "unused_gib_hours";
}

const Column& find_column(const ResultTable& table, std::string_view name) {
  const std::string lower_name = convert_to_lower_case(name);
  std::vector<std::string_view> names;
  for (const Column& column : table.columns) {
    if (lower_name == column.name) return column;
    names.emplace_back(column.name);
  }
  for (const Column& column : table.columns) {
    if (!name.empty() &&
        (lower_name == convert_to_lower_case(column.heading) || lower_name == column.json_name)) {
      return column;
    }
  }
  throw Error(fmt::format("--sort {}: expected a heading of the table or one of {}", name,
                          fmt::join(names, ", ")));
}

void sort_rows(ResultTable& table, std::string_view column_name, std::size_t row_limit) {
  std::vector<SortEntry> entries = make_sort_entries(table, find_column(table, column_name));
  const auto is_before = [&table](const SortEntry& left, const SortEntry& right) {
    if (left.rank != right.rank) return left.rank < right.rank;
    if (left.identity_prefix != right.identity_prefix) {
      return left.identity_prefix < right.identity_prefix;
    }
    const Group left_group = table.groups->get_group(left.group_index);
    const Group right_group = table.groups->get_group(right.group_index);
    for (const Column& column : table.columns) {
      if (!column.is_identity) break;
      const auto order = compare_in_natural_order(get_cell_text(column.get_value(left_group)),
                                                  get_cell_text(column.get_value(right_group)));
      if (order != 0) return order < 0;
    }
    return false;
  };
  const std::size_t row_count = std::min(row_limit, entries.size());
  table.omitted_count = static_cast<std::int64_t>(entries.size() - row_count);
  const auto end = entries.begin() + static_cast<std::ptrdiff_t>(row_count);
  std::nth_element(entries.begin(), end, entries.end(), is_before);
  sort_in_parallel(entries.begin(), end, is_before);
  table.rows.resize(row_count);
  std::ranges::transform(entries.begin(), end, table.rows.begin(),
                         [](const SortEntry& entry) { return entry.group_index; });
}

}  // namespace pbsmem::summary
