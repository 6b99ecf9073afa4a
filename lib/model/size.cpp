// Sizes as schedulers and people write them; declared in request.hpp.

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "model/request.hpp"

namespace pbsmem {
namespace {

constexpr std::string_view kSizePrefixes = "kmgtp";

/// Indexed by Scheduler.
constexpr std::array<std::string_view, 2> kSchedulerNames{"torque", "openpbs"};

std::optional<std::int64_t> parse_unit(std::string_view unit, Bytes word_size) {
  std::int64_t scale = 1;
  if (const auto index = kSizePrefixes.find(unit.substr(0, 1));
      !unit.empty() && index != unit.npos) {
    scale = std::int64_t{1} << (10 * (index + 1));
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  if (unit == "w") return scale * word_size.count();
  return unit.empty() || unit == "b" ? std::optional(scale) : std::nullopt;
}

}  // namespace

std::string_view get_scheduler_name(Scheduler scheduler) {
  return kSchedulerNames.at(std::to_underlying(scheduler));
}

std::optional<Scheduler> parse_scheduler_name(std::string_view name) {
  const auto* spelling = std::ranges::find(kSchedulerNames, name);
  if (spelling == kSchedulerNames.end()) return std::nullopt;
  return static_cast<Scheduler>(spelling - kSchedulerNames.begin());
}

Bytes parse_size(std::string_view text, Bytes word_size) {
  const std::string_view trimmed = trim_whitespace(text);
  const auto is_number_part = [](char c) { return (c >= '0' && c <= '9') || c == '.'; };
  std::string_view number(trimmed.begin(), std::ranges::find_if_not(trimmed, is_number_part));
  const auto unit =
      parse_unit(convert_to_lower_case(trim_whitespace(trimmed.substr(number.size()))), word_size);
  const std::string_view whole = consume_token(number, '.');
  if (!unit || (whole.empty() && number.empty()) || number.contains('.')) {
    throw Error(
        fmt::format("{} is not a size; expected one such as 512mb or 2gb", quote_input(text)));
  }
  double fraction = 0;
  for (; !number.empty(); number.remove_suffix(1)) {
    fraction = (fraction + (number.back() - '0')) / 10;
  }
  const Bytes fraction_size = Bytes(*unit).scale_bytes(fraction);
  const auto count = whole.empty() ? 0 : parse_number<std::int64_t>(whole);
  if (!count ||
      *count > (std::numeric_limits<std::int64_t>::max() - fraction_size.count()) / *unit) {
    throw Error(
        fmt::format("{} is too large; expected a size such as 512mb or 2gb", quote_input(text)));
  }
  return Bytes(*unit) * *count + fraction_size;
}

std::optional<Bytes> parse_limit(std::string_view text, Bytes word_size) {
  if (trim_whitespace(text) == "-1") return std::nullopt;
  const Bytes size = parse_size(text, word_size);
  return size > 0_B && size < 1024_TiB ? std::optional(size) : std::nullopt;
}

std::string format_qsub_size(Bytes size) {
  std::int64_t count = size.count();
  std::string_view prefix;
  // Old versions of Torque know no unit above tb.
  for (std::size_t next = 0; prefix != "t" && count != 0 && count % 1024 == 0; ++next) {
    count /= 1024;
    prefix = kSizePrefixes.substr(next, 1);
  }
  return fmt::format("{}{}b", count, prefix);
}

}  // namespace pbsmem
