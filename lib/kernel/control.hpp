// Signals and resource limits for a job's process, never for a later process with its pid.
#pragma once

#include <expected>
#include <system_error>

#include "kernel/procfs.hpp"

namespace pbsmem {

/// Whether `process` has not been reaped. Always false under a fake /proc.
bool is_process_present(const ProcFs& proc, ProcessId process);

/// False if the process has exited.
bool signal_process(const ProcFs& proc, ProcessId process, int signal);

enum class MemoryLimit { address_space, data };
enum class LimitScope { soft, soft_and_hard };

/// Lowers a limit to at most `size`, and never raises it. `pid` 0 is the caller. Async-signal-safe.
std::expected<void, std::errc> lower_resource_limit(pid_t pid, MemoryLimit limit, Bytes size,
                                                    LimitScope scope);

/// Lowers both RLIMIT_AS limits of another user's process. Without CAP_SYS_RESOURCE a child does
/// so, which the caller must reap; after `timed_out` that child can still succeed.
std::expected<void, std::errc> limit_address_space(const ProcFs& proc, ProcessId process,
                                                   Bytes size);

}  // namespace pbsmem
