// Assigns jobs the processes that descend from none: tasks that the MOM spawns, ranks that ssh
// starts, and orphans whose forks were not seen.
#pragma once

#include <map>

#include "monitor/job_monitor.hpp"

namespace pbsmem {

using JobMonitors = std::vector<std::shared_ptr<JobMonitor>>;

class ProcessAttributor {
 public:
  ProcessAttributor(MonitorContext& context, const JobMonitors& jobs)
      : context_(context), jobs_(jobs) {}

  /// `parent` and `forked_at` are known only from a fork event.
  void add_process(pid_t pid, pid_t parent = 0, std::optional<Instant> forked_at = {});
  /// The process and its later descendants belong to no job.
  void ignore_process(pid_t pid);
  void record_exit(const ExitEvent& record);
  void clear_processes() { unattributed_.clear(); }

  /// Assigns the due processes to jobs, or starts a look-up, and drops those that can belong to
  /// none. An exec can change the result, so the rest are retried. Returns when to call it again.
  Instant attribute_due_processes(Instant now);
  /// Call it when a job's selector has changed.
  void schedule_all_processes();

 private:
  struct UnattributedProcess {
    pid_t parent = 0;
    std::optional<Instant> forked_at;
    pid_t origin = 0;  ///< the MOM, or else the nearest ancestor whose own fork is not known
    bool descends_from_mom = false;
    Instant due = Instant::min();
    Clock::duration retry_delay = 5ms;
    bool is_lookup_running = false;
    bool is_ignored = false;  ///< it stays until its exit record, for its children's sake
  };

  bool is_mom(pid_t pid) const;
  /// Returns whether the process is still to be examined later.
  bool try_attribute_process(UnattributedProcess& process, const ProcStat& stat);
  void start_job_lookup(const ProcStat& stat, const JobMonitors& candidates);
  void assign_process(pid_t pid, pid_t parent, ProcessSet& owner);

  MonitorContext& context_;
  const JobMonitors& jobs_;
  std::map<pid_t, UnattributedProcess> unattributed_;
};

}  // namespace pbsmem
