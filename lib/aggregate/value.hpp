// One cell of a summary, and its text for people.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace pbsmem::summary {

/// GiB-hours or core-hours.
struct ResourceHours {
  double count = 0;
};

/// A ratio, shown as a percentage.
struct Fraction {
  double ratio = 0;
};

/// The first alternative is "unknown". Text that is built on demand is a std::string.
using CellValue = std::variant<std::monostate, std::string_view, std::string, bool, std::int64_t,
                               Bytes, ResourceHours, Fraction, Seconds, WallTime>;

template <class Type, class Stored>
CellValue make_typed_cell(const std::optional<Stored>& value) {
  return value ? CellValue(Type{*value}) : CellValue();
}
template <class Type>
CellValue make_cell(const std::optional<Type>& value) {
  return make_typed_cell<Type>(value);
}
/// Empty text is unknown. `text` must outlive the cell.
inline CellValue make_text_cell(std::string_view text) { return text.empty() ? CellValue() : text; }

/// "2.6 GiB", "41%", "-". Text is returned unescaped.
std::string format_cell(const CellValue& value);
/// At least the size of format_cell(value), and several times as fast to compute.
std::size_t get_max_cell_width(const CellValue& value);

/// Empty for a cell that is not text.
std::string_view get_cell_text(const CellValue& value);
/// Absent for text and for unknown.
std::optional<double> get_cell_number(const CellValue& value);

/// "2027-01-04".
std::string format_date(WallTime time);

}  // namespace pbsmem::summary
