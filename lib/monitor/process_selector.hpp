// Which processes belong to a job, and the settings for measuring them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {

struct JobProcessSelector {
  /// The job is this process's descendants, and its session if it leads one.
  std::optional<ProcessId> starter;
  /// Orphans that are reparented to this process belong to the job too.
  std::optional<pid_t> reaper;
  /// The prologue, which may exec the site's own hook. It does not belong to the job.
  pid_t hook = 0;

  /// Any other process must run as `uid`, start after `start_ticks`, and have the job's id in its
  /// environment or cgroup, or be in one of the task sessions.
  std::string job_id;
  std::optional<uid_t> uid;
  std::uint64_t start_ticks = 0;
  std::function<std::vector<pid_t>()> task_sessions;  ///< can block

  /// Root's processes are the scheduler's and the site's, unless the job is root's.
  bool may_run_as_root = false;
  pid_t mom = 0;
  /// A fork of the MOM has this stack address until it execs.
  std::uint64_t mom_stack = 0;

  std::optional<Bytes> address_space_limit;  ///< for each process, at its first sample
  /// Applies that limit, and returns whether it succeeded. The monitor itself changes no process.
  std::function<bool(ProcessId, Bytes)> limit_process;
  /// Set if a per-process memory limit is planned for the job, by pbsmem or by the scheduler.
  bool is_traced = false;
  /// The job's shell is about to start without that limit.
  bool shell_needs_limit = false;
  Seconds interval = 100ms;
  /// The bounds are kept narrow enough to decide whether the job's memory exceeds this.
  std::optional<Bytes> allowance;

  /// The cgroup that pbsmem created for the job, or empty.
  std::filesystem::path own_cgroup;
  /// Moves a process into it, and returns whether it succeeded. Called on a pool thread.
  std::function<bool(ProcessId)> attach_process;
};

}  // namespace pbsmem
