// The hooks' side of a job's life in the sampler. Only for a single-threaded process.
#pragma once

#include <functional>

#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// Returns the sampler's executable, or throws Error.
using SamplerLocator = std::function<std::filesystem::path()>;

/// Starts a sampler if none is running, and returns once it measures the job. Throws Error
/// otherwise. `save_checkpoint` runs once in either case, if possible while the sampler works.
void register_job(const Checkpoint& checkpoint, const CheckpointStore& store,
                  const SamplerLocator& locate_program, Deadline deadline,
                  std::function<void()> save_checkpoint = {});

/// The job's final checkpoint from the sampler, or else its last saved one. `on_sent` runs each
/// time that a sampler has been sent the request.
std::optional<Checkpoint> stop_job(const CheckpointStore& store, const std::string& job_id,
                                   Deadline deadline, const std::function<void()>& on_sent);

/// Removes the checkpoint, and makes the sampler discard the job.
void release_job(const CheckpointStore& store, const std::string& key);

/// Makes the sampler hold `ledger_line` until it can be stored.
void retain_job(const CheckpointStore& store, const std::string& key, std::string ledger_line);

}  // namespace pbsmem
