// Byte-order marks and line endings in text files.
#pragma once

#include <string>
#include <string_view>

namespace pbsmem {

/// `text` without a byte-order mark. Throws Error, naming the cause, if it is UTF-16 or binary.
std::string_view decode_text_file(std::string_view text, std::string_view file_name);

/// Removes and returns the first line, whichever system's line ending it has.
std::string_view consume_line(std::string_view& text);

/// Quotes, truncates and sanitizes input for an error message, and flags non-ASCII characters.
std::string quote_input(std::string_view text);

/// Whether `text` has only ASCII letters, digits and characters of `others`.
bool is_alphanumeric_or_in_set(std::string_view text, std::string_view others);

}  // namespace pbsmem
