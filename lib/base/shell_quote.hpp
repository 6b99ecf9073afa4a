// Quoting for a POSIX shell.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pbsmem {

/// `word` as one shell word; unchanged if it has no special character.
std::string quote_shell_word(std::string_view word);

/// The command line that a shell splits into `argv`.
std::string quote_shell_command(const std::vector<std::string>& argv);

}  // namespace pbsmem
