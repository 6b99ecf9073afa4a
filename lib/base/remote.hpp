// Running a command on other nodes over ssh.
#pragma once

#include <expected>
#include <string>
#include <string_view>
#include <vector>

#include "base/command.hpp"

namespace pbsmem {

/// Host names separated by commas or blanks, each once, in their first order. Throws Error for an
/// empty list, or a name that ssh could take for an option.
std::vector<std::string> parse_node_list(std::string_view list);

/// The remote command's result, or why ssh failed or timed out.
using RemoteResult = std::expected<CommandResult, std::string>;

/// Runs `argv` on all `nodes` concurrently, with the user's ssh in batch mode. `timeout` applies to
/// each node. Results are in the order of `nodes`.
std::vector<RemoteResult> run_command_on_nodes(const std::vector<std::string>& nodes,
                                               const std::vector<std::string>& argv,
                                               std::chrono::seconds timeout);

}  // namespace pbsmem
