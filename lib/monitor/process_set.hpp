// One job's processes: which are tracked, which of them count, and their state. Does not block.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "model/snapshot.hpp"
#include "monitor/process_selector.hpp"
#include "monitor/tracked_process.hpp"

namespace pbsmem {

class ProcessSet;
/// The set that tracks each pid. Every set maintains its own entries.
using PidOwnerMap = std::unordered_map<pid_t, ProcessSet*>;

struct ForkInfo {
  pid_t parent = 0;
  pid_t sampled_ancestor = 0;  ///< the nearest ancestor that a sample has read
  std::optional<Instant> forked_at;
  std::uint64_t max_start_ticks = 0;  ///< a process that started later has reused the pid
  bool is_cgroup_checked = false;     ///< its cgroup, or an ancestor's before the fork, was read
};

/// A process that started and exited between two samples.
struct ShortLivedProcess {
  ForkInfo fork;
  ExitEvent record;
};

struct ProcessEntry {
  ProcessEntry(const ProcFs& proc, pid_t pid, ForkInfo fork_info)
      : process(proc, pid), fork(fork_info) {}

  /// Whether its memory is part of the job's in this sample.
  bool is_present() const { return is_counted && !process.has_exited(); }

  TrackedProcess process;
  ForkInfo fork;
  std::optional<ExitEvent> exit_record;
  bool is_counted = false;      ///< the job's own, not the scheduler's or a vfork child
  bool was_present = false;     ///< at the previous sample
  bool is_new_program = false;  ///< counted for the first time in this sample, or since an exec
  bool is_rejected = false;     ///< root's, or a later process with the pid
  bool was_waiting = false;     ///< for a child, at the last read_parents()
  int remaining_limit_checks = 0;
};

/// Over the present processes, at the last read.
struct ProcessTotals {
  int process_count = 0;
  Bytes summed_rss;
  Bytes summed_vmem;
  Bytes summed_page_tables;
  Bytes summed_rss_error;
  Bytes largest_rss;
  Bytes largest_vmem;
  Bytes largest_data;
  std::optional<NamedProcess> largest_process;  ///< by RSS
  bool has_membership_changed = false;
};

class ProcessSet {
 public:
  ProcessSet(const ProcFs& proc, PidOwnerMap& pid_owners, const JobProcessSelector& selector,
             ProcessLimits resumed_limits);
  ProcessSet(const ProcessSet&) = delete;
  ProcessSet& operator=(const ProcessSet&) = delete;
  ~ProcessSet();

  /// It is first read at the next sample.
  void add_process(pid_t pid, pid_t parent, std::optional<Instant> forked_at);
  void record_exit(const ExitEvent& record);
  /// Stops tracking `pid` if a later process has it.
  void drop_entry_if_pid_reused(pid_t pid);
  void mark_cgroup_checked(pid_t pid);
  void set_shared_size(pid_t pid, Bytes shared);

  /// A sample calls read_processes(), finish_process_read(), and last remove_exited_processes().
  /// `needs_fault_count` selects processes for ProcReadLevel::faults. Returns whether an exit
  /// record is outstanding, so that events should be drained before finish_process_read().
  bool read_processes(bool is_full, SpikeTolerance tolerance,
                      const std::function<bool(pid_t, const ProcessEntry&)>& needs_fault_count);
  void finish_process_read();
  void remove_exited_processes();
  /// Without exit records, call it after each sample: it sets `was_waiting`, and reads the reaped
  /// fault counts of the parents that are outside the job, such as the MOM.
  void read_parents();
  /// The page faults that those parents have reaped since, beyond what samples had seen. Zero
  /// unless one of their children in this job has exited.
  std::int64_t read_unseen_reaped_faults() const;

  const std::map<pid_t, ProcessEntry>& get_entries() const { return entries_; }
  const ProcessEntry* find_entry(pid_t pid) const;
  const std::vector<ShortLivedProcess>& get_short_lived_processes() const { return short_lived_; }
  const ProcessTotals& get_totals() const { return totals_; }
  /// Those of the process with the largest virtual size, since a script can set its own.
  const ProcessLimits& get_limits() const { return limits_; }
  /// The counted processes.
  std::vector<NamedProcess> list_processes() const;
  bool contains_process(ProcessId process) const;

  /// A fork, an exit or an unconfirmed limit awaits the next read.
  bool has_unread_changes() const { return has_unread_changes_; }
  /// So many processes have exited that a read is due, to bound memory use.
  bool is_pending_queue_full() const { return short_lived_.size() > 2048; }

 private:
  struct UnsampledProcess {
    ForkInfo fork;
    std::unique_ptr<ExitEvent> exit_record;
  };

  void release_pid(pid_t pid);
  bool is_mom_fork(const ProcessName& name, bool never_execed, std::uint64_t stack_start) const;
  void classify_process(pid_t pid, ProcessEntry& entry);
  void check_limits(ProcessEntry& entry);
  void accumulate_totals(const TrackedProcess& process);

  const ProcFs& proc_;
  PidOwnerMap& pid_owners_;
  const JobProcessSelector& selector_;
  std::map<pid_t, ProcessEntry> entries_;
  std::unordered_map<pid_t, UnsampledProcess> unread_;
  std::vector<ShortLivedProcess> short_lived_;
  std::map<pid_t, std::int64_t> reaped_faults_by_external_parent_;
  ProcessTotals totals_;
  std::optional<pid_t> demux_pid_;
  ProcessLimits limits_;
  Bytes vmem_at_limits_read_;
  bool has_unread_changes_ = false;
};

}  // namespace pbsmem
