// The job's starter: the fork of pbs_mom that runs the prologue and then becomes the job's shell.
#pragma once

#include "config/config.hpp"
#include "kernel/procfs.hpp"
#include "model/checkpoint.hpp"

namespace pbsmem {

/// Records the MOM, and `candidate` as the starter if it is proven to be one. On a sister the
/// hook's parent is the MOM itself, whose limits every later job would inherit.
void find_starter(Checkpoint& checkpoint, const ProcFs& proc, std::optional<pid_t> candidate);

/// Lowers the starter's limit where that cannot abort the job, and otherwise defers to the sampler.
void set_starter_limit(Checkpoint& checkpoint, const ProcFs& proc, const Config& config);

}  // namespace pbsmem
