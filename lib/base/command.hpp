// Running another program.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace pbsmem {

struct CommandResult {
  int status = 0;      ///< the exit code, or 128 + the signal
  std::string output;  ///< its stdout
  std::string errors;  ///< its stderr
};

/// Runs argv, without a shell, looking on PATH for a bare name. Returns nothing if the deadline
/// passed; its process group is then killed. Throws Error if it cannot be started.
std::optional<CommandResult> run_command(const std::vector<std::string>& argv, Deadline deadline,
                                         std::string_view input = {});

}  // namespace pbsmem
