// Measures any number of jobs from one thread. The caller supplies the time.
#pragma once

#include <array>

#include "kernel/oom.hpp"
#include "monitor/process_attribution.hpp"
#include "monitor/tmpfs_monitor.hpp"

namespace pbsmem {

class NodeMonitor {
 public:
  /// Without `events` it finds new processes in /proc.
  NodeMonitor(std::shared_ptr<const ProcFs> proc, std::optional<ProcessEventSource> events,
              CpuClock read_cpu_time = get_thread_cpu_time);

  /// If `start` is before `now`, all of the node's processes are searched for the job's.
  std::shared_ptr<JobMonitor> add_job(JobProcessSelector selector, Instant start, Instant now,
                                      const MeasurementSnapshot& resumed = {});
  /// Takes a last sample, and lists the processes that still run in `outlived_by`. Runs no
  /// completion of get_thread_pool(). Without a cgroup it can wait 500 ms for a survey of tmpfs.
  MeasurementSnapshot remove_job(const std::shared_ptr<JobMonitor>& job, Instant now);

  /// Returns when to call it again. Call it also when get_wakeup_fd() is readable. Does not block.
  /// `may_be_readable` is false if the caller has just polled that descriptor, and it was not.
  Instant run_due_tasks(Instant now, bool may_be_readable = true);
  int get_wakeup_fd() const { return wakeup_fd_.get(); }

  /// Reads every process of the job in full, whatever its interval.
  void sample_job(const std::shared_ptr<JobMonitor>& job, Instant now);
  /// Spares the look-ups for a process of pbsmem's own, and for its later descendants.
  void ignore_process(pid_t pid) {
    if (!events_) return;
    drain_events();
    attributor_.ignore_process(pid);
  }
  void handle_selector_change() { attributor_.schedule_all_processes(); }

  /// Add observers before the first job.
  void add_observer(std::unique_ptr<NodeObserver> observer) {
    observers_.push_back(std::move(observer));
  }
  /// The job that the process was assigned to, or null.
  std::shared_ptr<JobMonitor> find_job(pid_t pid) const;
  bool has_process_events() const { return events_.has_value(); }
  bool can_read_oom_log() const { return static_cast<bool>(oom_log_); }
  const ProcFs& get_procfs() const { return *context_.proc; }
  /// For pool tasks, which can outlive the monitor.
  const std::shared_ptr<const ProcFs>& get_shared_procfs() const { return context_.proc; }
  /// For the caller's tasks. Only run_due_tasks() runs its completions.
  ThreadPool& get_thread_pool() { return caller_pool_; }
  /// For observers. Its completions also run in remove_job(), so they must not add or remove jobs.
  ThreadPool& get_measurement_pool() { return context_.pool; }

 private:
  /// Assigns new processes to jobs, and returns when to do so again.
  Instant update_processes(Instant now, bool may_have_events = true);
  void sample_jobs(const JobMonitors& jobs, Instant now, bool is_full);
  void find_new_processes();
  void drain_events();
  /// For the fork socket and the exit socket.
  void set_event_wakeups(std::array<bool, 2> are_enabled);
  void scan_all_pids();
  void add_unknown_pid(pid_t pid);
  void check_pid_reuse(pid_t pid);
  bool has_shared_size_changed();
  void read_node_memory(Instant now);
  void read_oom_log();

  MonitorContext context_;
  ThreadPool caller_pool_;
  Fd wakeup_fd_;
  JobMonitors jobs_;
  ProcessAttributor attributor_{context_, jobs_};
  TmpfsMonitor tmpfs_monitor_{context_, jobs_};
  std::vector<std::unique_ptr<NodeObserver>> observers_;
  std::optional<ProcessEventSource> events_;
  EventBatch batch_;
  bool has_recent_events_ = false;
  bool has_unrelated_exits_ = false;
  std::array<bool, 2> are_wakeups_enabled_{};
  pid_t last_pid_ = 0;
  OomLog oom_log_;
  Instant batch_end_;
  Instant exit_wakeup_time_;  ///< until then, an exit record does not wake the caller
  Instant node_memory_due_;
  std::optional<MemInfo> node_memory_;
  Bytes shared_size_;
};

}  // namespace pbsmem
