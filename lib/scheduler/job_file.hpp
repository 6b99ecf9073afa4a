// What the MOM stores about a running job. These calls can block.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "base/time.hpp"
#include "scheduler/attributes.hpp"

namespace pbsmem {

/// Absent if the job's .JB cannot be read.
std::optional<JobAttributes> read_job_attributes(const Job& job);

/// Completes `job` from its .JB, without the network. False if that cannot be read (yet); `job`
/// then keeps what it had. What `job` knew of its id, user and output paths is never replaced.
bool read_job_file(Job& job, Deadline deadline);

/// The MOM's copy of the script. Empty if it is unreadable, for an interactive job, and for
/// "qsub -- COMMAND".
std::string read_job_script(const Job& job);

/// Session ids of the running tasks that the MOM spawned for the job on this node.
std::vector<pid_t> read_task_sessions(const Job& job);

/// The number of tasks that it has spawned there, running or not, besides the job's shell.
int count_spawned_tasks(const Job& job);

/// The signal, other than TERM and KILL, that ended one of those tasks. pbsdsh exits 0 all the
/// same.
std::optional<int> read_task_signal(const Job& job);

}  // namespace pbsmem
