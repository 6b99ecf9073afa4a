// Bounds how much a job without a cgroup can have written to tmpfs between two samples.
#pragma once

#include <map>
#include <vector>

#include "monitor/process_set.hpp"

namespace pbsmem {

/// Counts the bytes that a job wrote to anything but a disk, which includes pipes and terminals.
class WriteTracker {
 public:
  WriteTracker(const ProcFs& proc, bool has_exit_records)
      : proc_(proc), has_exit_records_(has_exit_records) {}

  /// Returns the bytes since the previous call. Call it after ProcessSet::finish_process_read().
  /// A process is skipped until it has run long enough to write `min_size`.
  Bytes finish_interval(const ProcessSet& processes, Bytes min_size);

 private:
  struct WriteAccount {
    /// The part of the process's counter that was returned already. The kernel adds a child's
    /// counter to its parent's when the child is reaped.
    Bytes counted;
    Clock::duration cpu_time_at_read{};
  };

  /// Returns by how much `written` exceeds what was counted for `pid`, and counts that.
  Bytes advance_counter(pid_t pid, std::optional<Bytes> written);

  const ProcFs& proc_;
  bool has_exit_records_;
  std::map<pid_t, WriteAccount> accounts_;
  std::vector<pid_t> parents_of_exited_;  ///< outside the job, in the last interval
};

}  // namespace pbsmem
