// Tokenizing text, and escaping users' text for each output format.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace pbsmem {

std::string_view trim_whitespace(std::string_view text);
std::string convert_to_lower_case(std::string_view text);
std::string_view strip_byte_order_mark(std::string_view text);

/// Removes and returns what comes before the first `separator`, or all of `text`.
std::string_view consume_token(std::string_view& text, char separator);

/// Keeps empty tokens; empty text has no token.
std::vector<std::string_view> split_string(std::string_view text, char separator);

/// The whole of `text` as a number.
template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// Printable ASCII, for a terminal, a log or a mail header: any other character becomes '?'.
std::string sanitize_ascii(std::string_view text);

/// Safe as part of a file's name: anything but letters, digits, dots and dashes becomes '_'.
std::string sanitize_file_name(std::string_view text);

/// A CSV field that a spreadsheet shows as text, never as a formula.
std::string escape_csv(std::string_view text);

/// For an element's content or a quoted attribute.
std::string escape_html(std::string_view text);

/// A user's text, truncated to `max_length` characters.
std::string format_display_name(std::string_view name, std::size_t max_length = 40);

/// "1,234".
std::string format_integer(std::int64_t number);

/// "1 core", "1,234 jobs".
std::string format_count(std::int64_t count, std::string_view noun);

}  // namespace pbsmem
