#include "aggregate/query.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pbsmem::summary {
namespace {

constexpr std::array<std::string_view, 8> kKeyNames{"user", "group", "account", "queue",
                                                    "node", "name",  "array",   "month"};

/// The whole of `text`, by a format of std::chrono::parse.
std::optional<WallTime> parse_time_with_format(const std::string& text, const std::string& format) {
  std::istringstream stream(text);
  std::chrono::sys_time<std::chrono::microseconds> time;
  if (!(stream >> std::chrono::parse(format, time)) || stream.peek() != EOF) return std::nullopt;
  return std::chrono::floor<std::chrono::seconds>(time);
}

}  // namespace

GroupKey parse_group_key(std::string_view name) {
  const auto* match = std::ranges::find(kKeyNames, convert_to_lower_case(trim_whitespace(name)));
  if (match == kKeyNames.end()) {
    throw Error(fmt::format("--by {}: expected one of {}", name, fmt::join(kKeyNames, ", ")));
  }
  return static_cast<GroupKey>(match - kKeyNames.begin());
}

std::string_view get_key_name(GroupKey key) { return kKeyNames.at(static_cast<std::size_t>(key)); }

bool TimeRange::contains_time(std::optional<WallTime> time) const {
  if (!time) return !since && !until;
  return (!since || *time >= *since) && (!until || *time < *until);
}

bool Query::has_key(GroupKey key) const { return std::ranges::contains(keys, key); }

bool Query::needs_field(GroupKey key) const {
  switch (key) {
    case GroupKey::group: return has_key(key) || !filter.groups.empty();
    case GroupKey::account: return has_key(key) || !filter.accounts.empty() || is_for_page;
    case GroupKey::name: return has_key(key) || !filter.names.empty() || is_for_page || lists_jobs;
    case GroupKey::queue:
      return has_key(key) || !filter.queues.empty() || is_for_page || lists_jobs || what_if;
    default: return true;
  }
}

bool Query::needs_size_suggestions() const {
  return is_for_page || (!lists_jobs && (has_key(GroupKey::array) || has_key(GroupKey::queue) ||
                                         needs_field(GroupKey::name)));
}

std::optional<WallTime> parse_date(std::string_view text) {
  if (const auto time = parse_rfc3339(text)) return time;
  // %F would also take a two-digit year.
  if (text.find('-') != 4) return std::nullopt;
  std::string date = convert_to_lower_case(text);
  std::ranges::replace(date, ' ', 't');
  if (!date.contains('t')) {
    return parse_time_with_format(std::ranges::count(date, '-') == 1 ? date + "-01" : date, "%F");
  }
  for (const char* clock : {"%T", "%R"}) {
    for (const char* zone : {"", "z", "%Ez", "%z"}) {
      if (const auto time = parse_time_with_format(date, fmt::format("%Ft{}{}", clock, zone))) {
        return time;
      }
    }
  }
  return std::nullopt;
}

WallTime parse_time_option(std::string_view option, std::string_view text, WallTime now) {
  text = trim_whitespace(text);
  if (const auto date = parse_date(text)) return *date;
  if (const auto count = parse_number<std::uint16_t>(text.substr(0, text.size() - 1))) {
    if (text.ends_with('h')) return now - std::chrono::hours(*count);
    if (text.ends_with('d')) return now - std::chrono::days(*count);
    if (text.ends_with('w')) return now - std::chrono::weeks(*count);
  }
  throw Error(
      fmt::format("{} {}: expected a date such as 2027-01, 2027-01-04 or 2027-01-04T18:00, "
                  "or an age such as 12h, 30d or 4w",
                  option, text));
}

}  // namespace pbsmem::summary
