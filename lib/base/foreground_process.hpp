// Starting a program that shares the caller's process group, terminal and descriptors.
#pragma once

#include <sys/types.h>

#include <expected>
#include <functional>
#include <map>
#include <string>
#include <system_error>
#include <vector>

namespace pbsmem {

/// Starts `argv` as execvp would, with `variables` added to its environment. `prepare_child` runs
/// in the child just before the exec. The caller reaps the returned pid.
///
/// An exec that fails with ENOMEM counts as a start, since the child's own memory limit causes it:
/// the child prints the error and exits 126.
std::expected<pid_t, std::error_code> start_foreground_process(
    std::vector<std::string> argv, const std::map<std::string, std::string>& variables,
    const std::function<void()>& prepare_child = [] {});

}  // namespace pbsmem
