#include "base/shell_quote.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ranges>

#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem {

std::string quote_shell_word(std::string_view word) {
  if (!word.empty() && is_alphanumeric_or_in_set(word, "%+,-./:=@_")) return std::string(word);
  return fmt::format("'{}'", fmt::join(split_string(word, '\''), R"('\'')"));
}

std::string quote_shell_command(const std::vector<std::string>& argv) {
  return fmt::to_string(fmt::join(argv | std::views::transform(quote_shell_word), " "));
}

}  // namespace pbsmem
