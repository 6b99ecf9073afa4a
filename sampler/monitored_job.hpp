// One run of a job in the sampler: its state, settings, measurement and checkpoints.
#pragma once

#include "model/job_status.hpp"
#include "policy/enforcement_state.hpp"
#include "policy/usage_history.hpp"
#include "sampler/context.hpp"
#include "store/counters.hpp"

namespace pbsmem {

/// Work on a new job waits this long, so that it does not preempt the prologue.
constexpr auto kJobStartDelay = 3ms;

enum class JobState {
  running,
  stopped,   ///< the measurement is final, and the epilogue is storing the record
  orphaned,  ///< no epilogue stored it, so a helper task does, with retries
  released,  ///< the record is stored
};

class MonitoredJob : public std::enable_shared_from_this<MonitoredJob> {
 public:
  MonitoredJob(Checkpoint checkpoint, const SamplerContext& context,
               std::shared_ptr<const ConfigFile> config_file, Instant now);
  MonitoredJob(const MonitoredJob&) = delete;
  MonitoredJob& operator=(const MonitoredJob&) = delete;

  void set_config_file(std::shared_ptr<const ConfigFile> config_file);
  /// Starts the reads, checkpoint and orphan finalization that are due. Returns when to call it
  /// again. `job_count` spaces out the node's checkpoints.
  Instant run_periodic_tasks(Instant now, std::size_t job_count);

  // State transitions. A job that the policy is terminating keeps its monitor through all of them.
  void stop_measurement(Instant now);
  void mark_job_orphaned(Instant now);
  void retain_ledger_line(std::string line, Instant now);
  void mark_job_released(Instant now);

  JobState get_state() const { return state_; }
  /// Whether it is released, and has no checkpoint and no process left to kill.
  bool is_finished() const { return state_ == JobState::released && !monitor_ && !is_writing_; }

  /// With the measurement so far. `is_complete` if this process takes no further sample.
  Checkpoint make_checkpoint(bool is_complete = false) const;
  /// Blocks, and throws Error. No earlier asynchronous write can overwrite it.
  void save_final_checkpoint(bool is_complete);
  void remove_checkpoint() { writer_.make_remove_operation()(); }
  void set_breach(const PolicyBreach& breach);
  void record_sent_alert(std::string key);
  /// Increments a counter asynchronously, if there is a metrics_file.
  void count_event(CounterFamily family, std::string_view label) const;

  bool is_job_measured() const { return state_ == JobState::running && monitor_; }
  /// Whether it is measured, and `uid` is its user's or root's.
  bool is_job_visible_to_user(uid_t uid) const;
  /// Both require is_job_measured().
  JobStatus make_status(Instant now) const;
  Record make_running_record(Instant now) const;
  std::optional<Seconds> get_walltime_limit() const { return walltime_limit_; }

  /// Without the measurement, while the job is running.
  const Checkpoint& get_checkpoint() const { return checkpoint_; }
  const Job& get_job() const { return checkpoint_.job; }
  const Config& get_config() const { return config_; }
  const std::optional<Allowance>& get_allowance() const { return allowance_; }
  /// Null if the job is no longer measured.
  const std::shared_ptr<JobMonitor>& get_monitor() const { return monitor_; }

  EnforcementStateMachine enforcement;
  bool has_received_sigkill = false;
  Instant next_alert_check;

 private:
  template <class Task, class Callback>
  void submit_task(bool& is_pending, Task task, Callback on_result);
  void apply_config();
  void refresh_metadata(Instant now);
  void record_usage_if_due(Instant now);
  void look_up_user();
  void poll_job_file(Instant now);
  Instant save_checkpoint_if_due(Instant now, std::size_t job_count);
  void submit_write(CheckpointWriter::WriteOperation operation);
  Instant finalize_orphan_if_due(Instant now);
  Instant remove_monitor_if_idle(Instant now);

  const SamplerContext& context_;
  Checkpoint checkpoint_;
  JobState state_ = JobState::running;
  std::shared_ptr<JobMonitor> monitor_;
  std::shared_ptr<const ConfigFile> config_file_;
  Config config_;
  std::optional<Allowance> allowance_;
  std::optional<Seconds> walltime_limit_;
  UsageHistory history_;

  Instant next_refresh_;
  Clock::duration refresh_interval_ = 20ms;
  bool is_looking_up_user_ = false;
  bool is_polling_job_file_ = false;
  bool has_read_job_file_ = false;
  /// When the next helper task finalizes the job, unless a process or its job file reappears.
  std::optional<Instant> orphan_deadline_;
  Instant last_process_time_;

  CheckpointWriter writer_;
  int last_write_number_ = 0;
  bool is_writing_ = false;
  bool is_dirty_ = false;
  std::string last_write_error_;
  Instant last_save_time_;
  Bytes saved_peak_;
};

using MonitoredJobs = std::vector<std::shared_ptr<MonitoredJob>>;

/// Of the jobs that are visible to `uid`.
std::vector<JobStatus> list_job_statuses(const MonitoredJobs& jobs, uid_t uid, Instant now);

}  // namespace pbsmem
