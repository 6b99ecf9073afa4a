// Finalization of a scheduler's job, as root on one of its nodes.
#pragma once

#include "lifecycle/finalize_job.hpp"
#include "scheduler/hook_call.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// Calls finalize_job() with the sink that writes the ledger, the user's files, the log and mail.
/// The checkpoint is removed only after the ledger line is appended or spooled.
///
/// `call` is absent for an orphan, and `store` if the state directory is unusable. Deadlines count
/// from `start`. Only for a single-threaded process.
void finalize_node_job(Checkpoint checkpoint, Config config, const std::optional<HookCall>& call,
                       const std::optional<CheckpointStore>& store, Instant start);

}  // namespace pbsmem
