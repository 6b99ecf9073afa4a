#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text_encoding.hpp"

namespace pbsmem {

std::string_view trim_whitespace(std::string_view text) {
  // find_first_not_of calls memchr for each character, and a summary trims millions of strings.
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string convert_to_lower_case(std::string_view text) {
  // A std::locale has a reference count, for which a summary's threads would contend.
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::string_view strip_byte_order_mark(std::string_view text) {
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::string_view consume_token(std::string_view& text, char separator) {
  const std::string_view token = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(token.size() + 1, text.size()));
  return token;
}

std::vector<std::string_view> split_string(std::string_view text, char separator) {
  return text | std::views::split(separator) |
         std::views::transform([](auto token) { return std::string_view(token); }) |
         std::ranges::to<std::vector>();
}

std::string sanitize_ascii(std::string_view text) {
  std::string result;
  bool in_sequence = false;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    // One '?' for a whole UTF-8 sequence.
    if (in_sequence && (byte & 0xC0) == 0x80) continue;
    in_sequence = byte >= 0xC0;
    result += byte >= ' ' && byte <= '~' ? c : '?';
  }
  return result;
}

namespace {

bool is_control_character(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7F'; }

}  // namespace

std::string sanitize_file_name(std::string_view text) {
  std::string name(text.substr(0, 100));
  std::ranges::replace_if(
      name, [](char c) { return !is_alphanumeric_or_in_set({&c, 1}, ".-"); }, '_');
  return name;
}

std::string escape_csv(std::string_view text) {
  const bool formula = trim_whitespace(text).substr(0, 1).find_first_of("=+-@") == 0;
  const bool quoted =
      formula || std::ranges::any_of(text, [](char c) { return c == ',' || c == ';' || c == '"'; });
  if (!quoted && std::ranges::none_of(text, is_control_character)) return std::string(text);
  std::string field = formula ? "'" : "";
  for (const char c : text) {
    if (c == '"') field += '"';
    field += is_control_character(c) ? '?' : c;
  }
  return quoted ? '"' + field + '"' : field;
}

std::string escape_html(std::string_view text) {
  std::string result;
  for (const char c : text) {
    switch (c) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      case '\'': result += "&#39;"; break;
      default: result += is_control_character(c) ? '?' : c;
    }
  }
  return result;
}

std::string format_display_name(std::string_view name, std::size_t max_length) {
  std::string text = sanitize_ascii(name);
  return text.size() <= max_length ? text : text.substr(0, max_length - 3) + "...";
}

std::string format_integer(std::int64_t number) {
  if (number > -1000 && number < 1000) return fmt::to_string(number);
  // fmt::group_digits takes only unsigned values.
  const auto magnitude = static_cast<std::uint64_t>(number);
  return fmt::format("{}{}", number < 0 ? "-" : "",
                     fmt::group_digits(number < 0 ? -magnitude : magnitude));
}

std::string format_count(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_integer(count), noun,
                     count == 1            ? ""
                     : noun.ends_with('s') ? "es"
                                           : "s");
}

}  // namespace pbsmem
