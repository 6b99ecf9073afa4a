// Adding a finished job to its user's history, without waiting for the home directory.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model/record.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// Enough for a responsive file system, or for qstat to query the server.
constexpr auto kHistoryWait = 200ms;

/// Runs `work` in a detached process for up to a minute, and waits for it for at most `max_wait`. A
/// failure is logged.
void run_detached_task(const std::function<void()>& work, Clock::duration max_wait);

/// For root on the job's first node, once the checkpoint is removed. A detached process appends to
/// the history as the job's user. `location` is from deliver_report_files(). Never throws.
///
/// Unless a query for qsub's arguments has ended since the prologue, this waits up to kHistoryWait
/// for that process, because the server may purge the job after its epilogue.
void add_job_to_history(const Job& job, const Record& record, const std::string& location,
                        const std::optional<CheckpointStore>& store);

}  // namespace pbsmem
