#include "aggregate/value.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/text.hpp"

namespace pbsmem::summary {
namespace {

/// std::to_chars is several times as fast as fmt 9 at a fixed precision.
std::string format_fixed(double number, int precision) {
  std::array<char, std::numeric_limits<double>::max_exponent10 + 8> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number,
                                       std::chars_format::fixed, precision)
                             .ptr};
}

struct DisplayFormatter {
  std::string operator()(std::monostate) const { return "-"; }
  std::string operator()(std::string_view text) const { return std::string(text); }
  std::string operator()(bool flag) const { return flag ? "YES" : ""; }
  std::string operator()(std::int64_t count) const { return format_integer(count); }
  std::string operator()(Bytes size) const { return format_bytes(size); }
  std::string operator()(Fraction share) const {
    const double percent = share.ratio * 100;
    return (percent < 1e15 ? fmt::to_string(std::llrint(percent)) : format_fixed(percent, 0)) + '%';
  }
  std::string operator()(Seconds duration) const { return format_hms(duration); }
  std::string operator()(WallTime time) const { return format_rfc3339(time); }
  std::string operator()(ResourceHours hours) const {
    if (hours.count > 0 && hours.count < 0.005) return "<0.01";
    if (hours.count >= 1e15) return fmt::format("{:.2g}", hours.count);
    if (hours.count >= 99.95) return format_integer(std::llround(hours.count));
    return format_fixed(hours.count, hours.count < 1 ? 2 : 1);
  }
};

/// Bounds the width of DisplayFormatter's text for the usual values, without formatting.
struct WidthBound {
  static constexpr std::size_t kUnknown = std::numeric_limits<std::size_t>::max();

  std::size_t operator()(std::monostate) const { return 1; }
  std::size_t operator()(std::string_view text) const { return text.size(); }
  std::size_t operator()(bool) const { return 3; }
  std::size_t operator()(std::int64_t count) const {
    return count > -100 && count < 1000 ? 3 : kUnknown;
  }
  std::size_t operator()(Bytes size) const { return size >= 0_B && size < 99_GiB ? 8 : kUnknown; }
  std::size_t operator()(Fraction share) const {
    return share.ratio >= 0 && share.ratio < 9.9 ? 4 : kUnknown;
  }
  std::size_t operator()(Seconds duration) const { return duration < 99h ? 8 : kUnknown; }
  std::size_t operator()(WallTime) const { return kUnknown; }
  std::size_t operator()(ResourceHours hours) const { return hours.count < 9999 ? 5 : kUnknown; }
};

struct NumberExtractor {
  using CellResult = std::optional<double>;
  CellResult operator()(std::monostate) const { return std::nullopt; }
  CellResult operator()(std::string_view) const { return std::nullopt; }
  CellResult operator()(bool flag) const { return flag ? 1 : 0; }
  CellResult operator()(std::int64_t count) const { return static_cast<double>(count); }
  CellResult operator()(Bytes size) const { return size / 1_B; }
  CellResult operator()(ResourceHours hours) const { return hours.count; }
  CellResult operator()(Fraction share) const { return share.ratio; }
  CellResult operator()(Seconds duration) const { return duration.count(); }
  CellResult operator()(WallTime time) const { return Seconds(time.time_since_epoch()).count(); }
};

}  // namespace

std::string format_cell(const CellValue& value) { return std::visit(DisplayFormatter(), value); }

std::size_t get_max_cell_width(const CellValue& value) { return std::visit(WidthBound(), value); }

std::string_view get_cell_text(const CellValue& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  const auto* view = std::get_if<std::string_view>(&value);
  return view != nullptr ? *view : std::string_view();
}

std::optional<double> get_cell_number(const CellValue& value) {
  return std::visit(NumberExtractor(), value);
}

std::string format_date(WallTime time) {
  const std::string text = format_rfc3339(time);
  return text.substr(0, text.find('T'));
}

}  // namespace pbsmem::summary
