// Finds shared memory that no process needs to map, and that RSS therefore excludes.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "kernel/procfs.hpp"

namespace pbsmem {

/// Selects the shared memory that may be one job's.
struct TmpfsQuery {
  uid_t uid = 0;
  WallTime since;
  std::vector<pid_t> pids;
};

struct TmpfsUsage {
  /// Of the user's tmpfs files and SysV segments that changed since `since`, and of the memfds and
  /// deleted tmpfs files that `pids` have open.
  Bytes size;
  /// Of a tmpfs file or directory that the user may write to. Deleting a file changes its
  /// directory.
  std::chrono::system_clock::time_point last_change_time;
};

/// Returns a result for each query, or nullopt if the file systems have too many entries to list.
/// Reads only metadata, and can block.
std::optional<std::vector<TmpfsUsage>> measure_tmpfs_usage(const ProcFs& proc,
                                                           std::string_view mounts,
                                                           std::string_view sysv_segments,
                                                           const std::vector<TmpfsQuery>& queries);

}  // namespace pbsmem
