#include "config/name_pattern.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstdint>

#include "base/text.hpp"
#include "model/job.hpp"

namespace pbsmem {
namespace {

bool matches_glob(std::string_view pattern, std::string_view name) {
  return fnmatch(std::string(pattern).c_str(), std::string(name).c_str(), 0) == 0;
}

bool is_number_list(std::string_view text) {
  return text.find_first_not_of("0123456789-,") == std::string_view::npos &&
         text.find_first_of("-,") != std::string_view::npos;
}

/// A range's first number sets the padding: 01-16 has 07, and 1-16 has 7.
bool is_number_listed(std::string_view list, std::string_view digits) {
  const auto number = parse_number<std::uint32_t>(digits);
  return number && std::ranges::any_of(split_string(list, ','), [&](std::string_view range) {
           const std::string_view first = consume_token(range, '-');
           return fmt::format("{:0{}}", *number, std::max<std::size_t>(first.size(), 1)) ==
                      digits &&
                  number >= parse_number<std::uint32_t>(first) &&
                  number <= parse_number<std::uint32_t>(range.empty() ? first : range);
         });
}

// NOLINTNEXTLINE(misc-no-recursion): each level consumes a part of the name.
bool matches_host_list(std::string_view pattern, std::string_view name) {
  for (auto open = pattern.find('['); open != pattern.npos; open = pattern.find('[', open + 1)) {
    std::string_view rest = pattern.substr(open + 1);
    const std::string_view list = consume_token(rest, ']');
    if (!is_number_list(list)) continue;
    for (std::size_t from = 0; from < name.size(); ++from) {
      if (!matches_glob(pattern.substr(0, open), name.substr(0, from))) continue;
      for (std::size_t to = from + 1; to <= name.size(); ++to) {
        if (is_number_listed(list, name.substr(from, to - from)) &&
            matches_host_list(rest, name.substr(to))) {
          return true;
        }
      }
    }
    return false;
  }
  return matches_glob(pattern, name);
}

}  // namespace

bool matches_name_pattern(std::string_view pattern, std::string_view name) {
  return !name.empty() && matches_host_list(pattern, name);
}

bool matches_node_pattern(std::string_view pattern, std::string_view node) {
  const std::string lower_pattern = convert_to_lower_case(pattern);
  const std::string name = convert_to_lower_case(node);
  return matches_name_pattern(lower_pattern, name) ||
         matches_name_pattern(lower_pattern, name.substr(0, name.find('.'))) ||
         is_same_host(lower_pattern, name);
}

bool is_single_pattern(std::string_view text) {
  bool in_brackets = false;
  for (const char c : text) {
    if (c == '[' || c == ']') in_brackets = c == '[';
    const bool plain = c > ' ' && c <= '~' && c != '"' && c != '\'' && c != '|' && c != '{';
    if (!plain || (c == ',' && !in_brackets)) return false;
  }
  return !text.empty() && !in_brackets;
}

}  // namespace pbsmem
