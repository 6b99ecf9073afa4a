// Extension points for code that derives more from a job's processes than their memory.
// Every callback runs on the monitor's thread, and must not block.
#pragma once

#include <memory>
#include <optional>

#include "base/process_id.hpp"
#include "kernel/events.hpp"
#include "model/measurement.hpp"

namespace pbsmem {

class JobMonitor;

struct ProcessObservation {
  ProcessId id;  ///< `started` is 0 for a process that exited before its first sample
  pid_t parent = 0;
  ProcessName name;
  bool never_execed = false;
  bool is_new_program = false;  ///< first observation, or the first since an exec
  int thread_count = 0;
  std::optional<Instant> forked_at;  ///< only with process events
  Bytes rss;
  Bytes vmem;
  Bytes peak_rss;  ///< since the last exec, as is `peak_vmem`
  Bytes peak_vmem;
};

/// Observes the processes of one job. `elapsed` is the sample's time since the job's start.
class JobObserver {
 public:
  virtual ~JobObserver() = default;

  /// Not called for a process that has been idle since the previous sample.
  virtual void handle_process_sample(const ProcessObservation& process, Seconds elapsed) = 0;
  /// `record` is absent without process events.
  virtual void handle_process_exit(const ProcessObservation& process,
                                   const std::optional<ExitEvent>& record, Seconds elapsed) = 0;
  /// Follows the process callbacks of each sample.
  virtual void handle_sample_end(Seconds /*elapsed*/) {}
  /// Adds the observer's results to a snapshot.
  virtual void fill_measurement(Measurement& measurement) const = 0;
};

class NodeObserver {
 public:
  virtual ~NodeObserver() = default;

  /// Precedes the job's first sample. `resumed` is the measurement from its checkpoint.
  virtual void handle_job_added(const std::shared_ptr<JobMonitor>& job,
                                const Measurement& resumed) = 0;
  /// Follows the job's last snapshot.
  virtual void handle_job_removed(const JobMonitor& /*job*/) {}
  /// Called at each wake-up, after new processes were assigned to their jobs and before any job is
  /// sampled. Returns the latest time for the next call.
  virtual Instant process_events(Instant /*now*/) { return Instant::max(); }
};

}  // namespace pbsmem
