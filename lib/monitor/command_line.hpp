// A process's arguments, as a report may show them.
#pragma once

#include <string>
#include <string_view>

#include "kernel/procfs.hpp"

namespace pbsmem {

/// Whether an option or a variable of this name is likely to hold a credential.
bool is_secret_name(std::string_view name);

/// `arguments` is NUL-separated, as in /proc/PID/cmdline. The result is printable ASCII of bounded
/// length, without the program's directory, and with passwords and tokens masked. Pure.
std::string format_command_line(std::string_view arguments);

/// Formatted; empty if the process has exited. Can block indefinitely on the process's memory lock.
std::string read_command_line(const ProcFs& proc, ProcessId process);

}  // namespace pbsmem
