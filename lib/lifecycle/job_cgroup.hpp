// The prologue's part in cgroup accounting. kernel/own_cgroup.hpp describes the cgroup.
#pragma once

#include <string>

#include "kernel/procfs.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// Creates the job's cgroup and moves its starter there. Returns the directory, or an empty string
/// where the scheduler has made one or none is safe. Also removes the cgroups of finished jobs that
/// a crash has left.
std::string create_job_cgroup(const Checkpoint& checkpoint, const ProcFs& proc,
                              const CheckpointStore& store, Deadline deadline);

}  // namespace pbsmem
