// A summary as columns and ordered rows. Every format is written from it, so they cannot disagree.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "aggregate/summary.hpp"
#include "aggregate/value.hpp"

namespace pbsmem::summary {

struct Column {
  std::string name;     ///< in CSV, and in JSON unless it has a parent
  std::string heading;  ///< for people
  std::function<CellValue(const Group&)> get_value;
  bool is_text = false;
  bool is_displayed = false;  ///< in the text table and on the page
  bool is_identity = false;   ///< these columns together identify a row
  /// In JSON, the object that holds it, such as "verdicts", and its name there.
  std::string json_parent;
  std::string json_name;
};

struct ResultTable {
  const Grouping* groups = nullptr;
  std::vector<Column> columns;
  std::vector<std::uint32_t> rows;  ///< group indices, set by sort_rows()
  std::int64_t omitted_count = 0;

  /// Also prefetches for the positions that follow.
  Group get_row(std::size_t position) const;
};

/// For `groups` of the summary's runs. A grouping without keys gives the list of jobs.
ResultTable make_result_table(const Summary& summary, const Grouping& groups);

/// The text of one of a row's keys.
CellValue get_key_cell(const Dataset& dataset, const NodeRow& row, GroupKey key);

/// The column that orders the rows unless --sort names another.
std::string_view get_default_sort_column(const Query& query);

/// By name or heading. Throws Error, listing the names.
const Column& find_column(const ResultTable& table, std::string_view name);

/// Keeps the first `row_limit` rows by `column_name`: text ascending, numbers descending, unknown
/// last. The identity columns break ties.
void sort_rows(ResultTable& table, std::string_view column_name,
               std::size_t row_limit = std::numeric_limits<std::size_t>::max());

}  // namespace pbsmem::summary
