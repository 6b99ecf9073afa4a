// The end of a job on one node, for the epilogue, for orphaned jobs and for `pbsmem run`.
#pragma once

#include "config/config.hpp"
#include "lifecycle/record_builder.hpp"
#include "model/checkpoint.hpp"

namespace pbsmem {

/// The exit data of a job, from the scheduler or `pbsmem run`.
struct JobExit {
  std::optional<int> status;  ///< absent on a sister
  std::optional<Seconds> scheduler_walltime;
  std::optional<Bytes> scheduler_mem;
  Instant time;
};

struct FinishedJob {
  /// Its key is empty if no prologue registered the job. A standalone job needs only `job`,
  /// `start_time`, `planned_limits` and `snapshot`, whose `elapsed` is the walltime.
  Checkpoint checkpoint;
  Config config;
  std::optional<JobExit> exit;  ///< absent for an orphan, whose epilogue did not run
  bool standalone = false;      ///< run by `pbsmem run`
};

/// The input and output of finalize_job(), which calls these once each, in this order.
class ReportSink {
 public:
  virtual ~ReportSink() = default;

  /// Adds what diagnosis needs besides the measurement, such as log matches and other nodes.
  virtual void collect_evidence(Record& record, std::size_t node_index) = 0;
  /// Returns the record's location, which the report names; may be empty.
  virtual std::string store_record(const Record& record, const std::string& ledger_line) = 0;
  /// Not called on a sister.
  virtual void send_report(const Record& record, const std::string& text) = 0;
};

/// The first step of finalize_job(): the record before evidence and diagnosis.
RecordBuilder build_final_record(const FinishedJob& finished);

/// Builds the record, diagnoses it, and passes it to `sink`.
Record finalize_job(const FinishedJob& finished, ReportSink& sink);

}  // namespace pbsmem
