// Running and measuring a local job.
#pragma once

#include <expected>
#include <system_error>

#include "cli/run_job.hpp"
#include "config/config.hpp"
#include "model/record.hpp"
#include "model/snapshot.hpp"

namespace pbsmem::cli {

struct RunResult {
  int exit_status = 0;           ///< as a shell reports it
  MeasurementSnapshot snapshot;  ///< `elapsed` is the walltime
  NodeReport output_scan;        ///< only `log_matches` and `output_read`
  bool is_interrupted = false;   ///< Ctrl-C terminated it
};

/// `limits`, lowered to those that this process has and the job inherits.
ProcessLimits apply_inherited_limits(ProcessLimits limits);

/// The job gets this process's descriptors and signals. The error is that of a failed exec. If
/// monitoring fails, the job still runs to completion, and the measurement is empty.
std::expected<RunResult, std::error_code> run_local_job(const LocalJob& job,
                                                        const ProcessLimits& limits,
                                                        const Config& config);

}  // namespace pbsmem::cli
