// Measures one job: decides when to sample it, and runs its blocking reads on a thread pool.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <memory>

#include "base/thread_pool.hpp"
#include "monitor/cgroup_accountant.hpp"
#include "monitor/observer.hpp"
#include "monitor/peak_tracker.hpp"
#include "monitor/process_resources.hpp"
#include "monitor/write_tracker.hpp"

namespace pbsmem {

/// Returns the CPU time of the calling thread. Tests inject the cost of a sample through it.
using CpuClock = std::function<Clock::duration()>;

/// The state that all jobs on a node share.
struct MonitorContext {
  std::shared_ptr<const ProcFs> proc;
  CpuClock read_cpu_time;
  bool has_process_events = false;
  ThreadPool pool;
  PidOwnerMap pid_owners;
  int job_count = 1;
  double fair_polling_share = kPollingCpuShare;
};

/// A job's memory at its last sample. The totals are lower bounds.
struct JobUsage {
  Bytes rss;
  Bytes unreclaimable;
  Bytes swap;
  Bytes recent_growth;  ///< since the previous sample, at most
  Bytes largest_vmem;   ///< of one process, as are `largest_data` and `largest_rss`
  Bytes largest_data;
  int process_count = 0;
  std::optional<NamedProcess> largest_process;  ///< by RSS
  Bytes largest_rss;
  ProcessLimits limits;
};

/// What the job's peak was if its writes went to a tmpfs file that no sample found.
struct PossibleTmpfsPeak {
  Bytes rss;
  std::chrono::system_clock::time_point since;  ///< before the first of those writes
};

class JobMonitor : public std::enable_shared_from_this<JobMonitor> {
 public:
  /// `start` is the job's start, which is earlier than `now` if it is resumed from a checkpoint.
  JobMonitor(MonitorContext& context, JobProcessSelector selector, Instant start, Instant now,
             const MeasurementSnapshot& resumed);

  JobProcessSelector& get_selector() { return selector_; }
  const JobProcessSelector& get_selector() const { return selector_; }
  void add_observer(std::shared_ptr<JobObserver> observer) {
    observers_.push_back(std::move(observer));
  }
  void add_process(pid_t pid, pid_t parent, std::optional<Instant> forked_at) {
    processes_.add_process(pid, parent, forked_at);
  }
  /// Some process of the job had this RSS, as wait4 reports.
  void record_process_peak(Bytes rss) { peak_tracker_.record_process_peak(rss); }

  /// Call it before the first sample.
  void delay_first_sample(Instant due) { due_ = planned_at_ = due; }
  /// Makes a sample due at once, which reads the processes.
  void request_sample();
  /// Makes the next sample due within the configured interval, whatever it costs.
  void shorten_interval();
  /// Makes the total exact, by an smaps scan unless a cgroup reports it or a scan is running.
  void start_smaps_scan();
  /// The start of the last such reading that has finished.
  std::optional<Instant> get_last_scan_start() const { return last_scan_start_; }

  JobUsage get_usage() const;
  const Peaks& get_peaks() const { return peak_tracker_.get_peaks(); }
  bool is_peak_lower_bound() const { return peak_tracker_.is_peak_lower_bound(); }
  /// The job's own processes at the last read.
  std::vector<NamedProcess> list_processes() const { return processes_.list_processes(); }
  /// Includes the scheduler's processes, from which the job's shell may still start.
  bool has_tracked_processes() const { return !processes_.get_entries().empty(); }
  Seconds get_elapsed(Instant now) const { return now - start_; }
  MeasurementSnapshot take_snapshot() const;

 private:
  friend class NodeMonitor;
  friend class ProcessAttributor;
  friend class TmpfsMonitor;

  Instant get_due_time() const;
  /// Calls `drain_events` if an exit record is outstanding. Returns whether a process exited.
  bool take_sample(Instant now, bool is_full, const std::function<void()>& drain_events);
  void record_node_memory(const MemInfo& previous, const MemInfo& current);
  void record_lost_events();
  /// Records the victim if it was one of the job's processes.
  void match_oom_victim(const OomLogEntry& victim);
  void read_cgroup_oom_state();
  /// The share of a core that polling takes at the configured interval.
  double get_polling_cpu_share() const;

  MemoryAccountant& get_accountant();
  bool needs_polling() const { return !cgroup_accountant_ || cgroup_accountant_->needs_polling(); }
  bool is_cgroup_complete() const {
    return cgroup_accountant_ && cgroup_accountant_->is_complete();
  }
  void open_cgroup(const std::filesystem::path& directory);
  /// Whether the job is at most a shell and one program, and no CPU budget lengthens its interval.
  bool has_single_program() const;
  bool can_skip_sample(Instant now) const;
  bool is_process_read_due(Instant now);
  bool publish_process_changes(Seconds elapsed);
  void update_possible_tmpfs_peak(const MemoryBounds& previous_total, Seconds interval);
  void update_smaps_scan(Instant now);
  void submit_smaps_scan();
  void find_new_output_files(Instant now);
  void check_new_cgroup_members();
  void apply_cgroup_check(const CgroupCheckResult& result);
  void schedule_next_sample(Instant now, Seconds since_previous);
  Seconds compute_desired_interval(Instant now, Seconds since_previous);

  MonitorContext& context_;
  JobProcessSelector selector_;
  ProcessSet processes_;
  ProcessAccountant process_accountant_;
  std::optional<CgroupAccountant> cgroup_accountant_;
  PeakTracker peak_tracker_;
  MemorySample sample_;
  std::vector<std::shared_ptr<JobObserver>> observers_;

  Instant start_;
  Instant sampled_at_;
  Instant due_ = Instant::min();
  Instant planned_at_;  ///< a sample much later than this leaves a gap
  Seconds sample_cost_{};
  SampleIntervalController interval_controller_;
  Instant last_change_;
  Bytes rss_at_last_change_;
  Bytes previous_shared_size_;
  std::optional<Instant> hook_exit_time_;
  bool has_seen_shell_ = false;

  // With a cgroup, only some samples read the processes.
  bool is_process_read_requested_ = true;
  Instant processes_read_at_;
  Bytes rss_at_process_read_;
  CostEstimate process_read_cost_;
  TokenBucket process_read_budget_{40ms, kBurstCpuShare};
  bool has_process_read_budget_ = true;

  SmapsScanScheduler scan_scheduler_;
  std::optional<Instant> running_scan_start_;
  std::optional<Instant> last_scan_start_;
  Seconds scan_cost_{};

  std::vector<pid_t> pending_output_pids_;
  bool is_finding_outputs_ = false;
  TokenBucket output_search_budget_{20ms, kBurstCpuShare};
  std::vector<OutputFile> outputs_;
  bool is_checking_cgroups_ = false;
  bool has_external_process_ = false;
  int attributed_task_count_;
  std::deque<NamedProcess> recently_exited_;
  /// Since the last sample, in anonymous memory, shared memory and mapped files.
  std::array<Bytes, 3> node_usage_changes_;
  std::optional<Bytes> min_node_shared_size_;  ///< since the job was added
  WriteTracker write_tracker_;
  std::optional<PossibleTmpfsPeak> possible_tmpfs_peak_;  ///< awaits a survey
  Bytes max_unchecked_tmpfs_peak_;                        ///< also of one that a running survey has
};

}  // namespace pbsmem
