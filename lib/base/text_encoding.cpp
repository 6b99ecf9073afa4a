#include "base/text_encoding.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pbsmem {

std::string_view decode_text_file(std::string_view text, std::string_view file_name) {
  // Only the start, since a script may embed an archive.
  const std::string_view start = text.substr(0, 16);
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF") || start.contains('\0')) {
    throw Error(fmt::format("{}:1: the file is UTF-16 or binary; expected text saved as UTF-8",
                            sanitize_ascii(file_name)));
  }
  return strip_byte_order_mark(text);
}

std::string_view consume_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

std::string quote_input(std::string_view text) {
  constexpr std::size_t kMaxLength = 60;
  const bool ascii = std::ranges::all_of(text, [](char c) { return (c & 0x80) == 0; });
  return fmt::format("'{}{}'{}", sanitize_ascii(text.substr(0, kMaxLength)),
                     text.size() > kMaxLength ? "..." : "",
                     ascii ? "" : " (? is not ASCII: a typographic dash, quote or space?)");
}

bool is_alphanumeric_or_in_set(std::string_view text, std::string_view others) {
  return std::ranges::all_of(text, [others](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           others.contains(c);
  });
}

}  // namespace pbsmem
