#include "monitor/process_set.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {

ProcessSet::ProcessSet(const ProcFs& proc, PidOwnerMap& pid_owners,
                       const JobProcessSelector& selector, ProcessLimits resumed_limits)
    : proc_(proc), pid_owners_(pid_owners), selector_(selector), limits_(resumed_limits) {}

ProcessSet::~ProcessSet() {
  std::erase_if(pid_owners_, [this](const auto& owner) { return owner.second == this; });
}

void ProcessSet::add_process(pid_t pid, pid_t parent, std::optional<Instant> forked_at) {
  if (pid == selector_.hook && !forked_at) return;
  if (!pid_owners_.emplace(pid, this).second) return;
  ForkInfo fork{parent, parent, forked_at, get_ticks_since_boot()};
  if (const auto unread_parent = unread_.find(parent); unread_parent != unread_.end()) {
    fork.sampled_ancestor = unread_parent->second.fork.sampled_ancestor;
    fork.is_cgroup_checked = unread_parent->second.fork.is_cgroup_checked;
  } else if (const ProcessEntry* entry = find_entry(parent)) {
    fork.is_cgroup_checked = entry->fork.is_cgroup_checked;
  }
  unread_[pid] = {fork};
  has_unread_changes_ = true;
}

void ProcessSet::record_exit(const ExitEvent& record) {
  has_unread_changes_ = true;
  if (const auto unread = unread_.find(record.pid); unread != unread_.end()) {
    // The record is the main thread's, and other threads may still run.
    if (proc_.has_process(record.pid)) {
      unread->second.exit_record = std::make_unique<ExitEvent>(record);
      return;
    }
    short_lived_.push_back({unread->second.fork, record});
    release_pid(record.pid);
  } else if (const auto entry = entries_.find(record.pid); entry != entries_.end()) {
    entry->second.exit_record = record;
  }
}

void ProcessSet::drop_entry_if_pid_reused(pid_t pid) {
  const auto stat = proc_.read_stat(pid);
  if (!stat) return;
  const auto unread = unread_.find(pid);
  if (unread != unread_.end() ? stat->id.started > unread->second.fork.max_start_ticks
                              : !contains_process(stat->id)) {
    release_pid(pid);
  }
}

void ProcessSet::mark_cgroup_checked(pid_t pid) {
  if (const auto entry = entries_.find(pid); entry != entries_.end()) {
    entry->second.fork.is_cgroup_checked = true;
  }
}

void ProcessSet::set_shared_size(pid_t pid, Bytes shared) {
  if (const auto entry = entries_.find(pid); entry != entries_.end()) {
    entry->second.process.set_shared_size(shared);
  }
}

const ProcessEntry* ProcessSet::find_entry(pid_t pid) const {
  const auto entry = entries_.find(pid);
  return entry == entries_.end() ? nullptr : &entry->second;
}

bool ProcessSet::contains_process(ProcessId process) const {
  const ProcessEntry* entry = find_entry(process.pid);
  return entry != nullptr && entry->process.get_stat().id == process;
}

void ProcessSet::release_pid(pid_t pid) {
  unread_.erase(pid);
  const auto owner = pid_owners_.find(pid);
  if (owner != pid_owners_.end() && owner->second == this) pid_owners_.erase(owner);
}

bool ProcessSet::read_processes(
    bool is_full, SpikeTolerance tolerance,
    const std::function<bool(pid_t, const ProcessEntry&)>& needs_fault_count) {
  has_unread_changes_ = false;
  bool awaits_exit_record = false;
  const auto read_entry = [&](pid_t pid, ProcessEntry& entry) {
    entry.process.read_changes(is_full || !entry.is_counted    ? ProcReadLevel::full
                               : needs_fault_count(pid, entry) ? ProcReadLevel::faults
                                                               : ProcReadLevel::sizes,
                               tolerance);
    if (entry.process.has_exited()) {
      awaits_exit_record = awaits_exit_record || !entry.exit_record;
      return;
    }
    if (entry.process.get_delta().was_read) classify_process(pid, entry);
    if (entry.is_counted) check_limits(entry);
  };
  for (auto& [pid, entry] : entries_) read_entry(pid, entry);
  // A reused pid stays unread until this sample has removed its previous entry.
  for (auto next = unread_.begin(); next != unread_.end();) {
    auto& [pid, unread] = *next;
    const auto [entry, is_inserted] = entries_.try_emplace(pid, proc_, pid, unread.fork);
    if (is_inserted) {
      if (unread.exit_record) entry->second.exit_record = *unread.exit_record;
      read_entry(pid, entry->second);
    }
    next = is_inserted ? unread_.erase(next) : std::next(next);
  }
  has_unread_changes_ |= !unread_.empty();
  return awaits_exit_record;
}

bool ProcessSet::is_mom_fork(const ProcessName& name, bool never_execed,
                             std::uint64_t stack_start) const {
  if (!never_execed) return false;
  // The stack address cannot be forged, but an exit record has only the name.
  if (stack_start != 0 && selector_.mom_stack != 0) return stack_start == selector_.mom_stack;
  return !selector_.job_id.empty() && name.get_text() == "pbs_mom";
}

void ProcessSet::classify_process(pid_t pid, ProcessEntry& entry) {
  constexpr Bytes kMaxDemuxSize = 32_MiB;
  const TrackedProcess& process = entry.process;
  const ProcStat& stat = process.get_stat();
  const bool was_counted = std::exchange(entry.is_counted, false);
  entry.is_rejected = stat.id.started > entry.fork.max_start_ticks;
  if (entry.is_rejected) return;
  if (is_mom_fork(stat.name, stat.never_execed, stat.stack_start)) return;
  if (process.get_uid() == 0 && !selector_.may_run_as_root) {
    entry.is_rejected = selector_.starter != stat.id;
    return;
  }
  // Torque's relay of the tasks' output. Any process can take that name, so only one is exempt.
  if (stat.name.get_text() == "pbs_demux" &&
      process.get_usage().get_unreclaimable_size() < kMaxDemuxSize &&
      demux_pid_.value_or(pid) == pid) {
    demux_pid_ = pid;
    return;
  }
  if (!was_counted && stat.never_execed && proc_.has_same_address_space(pid, stat.parent)) {
    // A vfork child is counted from its exec, which no event reports.
    has_unread_changes_ = true;
    return;
  }
  entry.is_counted = true;
  entry.is_new_program = !was_counted || process.get_delta().has_execed;
}

void ProcessSet::check_limits(ProcessEntry& entry) {
  // limit_process can complete after it has returned false.
  constexpr int kChecksAfterFailure = 3;
  const TrackedProcess& process = entry.process;
  const Bytes vmem = process.get_sizes().vmem;
  const auto max_size = selector_.address_space_limit;
  const bool must_apply = entry.is_new_program && max_size && selector_.limit_process;
  if (!must_apply && entry.remaining_limit_checks == 0 &&
      vmem <= vmem_at_limits_read_ + vmem_at_limits_read_ / 4) {
    return;
  }
  auto limits = proc_.read_limits(process.get_thread_id());
  if (!limits) return;
  if (!max_size || (limits->hard_address_space && limits->hard_address_space <= max_size)) {
    entry.remaining_limit_checks = 0;
  } else if (entry.remaining_limit_checks > 0) {
    --entry.remaining_limit_checks;
  } else if (selector_.limit_process && selector_.limit_process(process.get_stat().id, *max_size)) {
    limits->address_space = std::min(limits->address_space.value_or(*max_size), *max_size);
  } else {
    entry.remaining_limit_checks = kChecksAfterFailure;
  }
  const bool is_pending = entry.remaining_limit_checks > 0;
  has_unread_changes_ |= is_pending;
  // A limit that may still be lowered is provisional: it neither replaces nor blocks a final one.
  if (vmem < vmem_at_limits_read_ || (is_pending && vmem_at_limits_read_ > 0_B)) return;
  if (!is_pending) vmem_at_limits_read_ = vmem;
  limits_ = {limits->address_space, limits->data};
}

void ProcessSet::finish_process_read() {
  totals_ = {};
  for (auto& [pid, entry] : entries_) {
    if (entry.process.has_exited() && entry.exit_record) {
      if (entry.was_present) {
        entry.process.apply_exit_record(*entry.exit_record);
      } else {
        short_lived_.push_back({entry.fork, *entry.exit_record});
      }
    }
    totals_.has_membership_changed |= entry.is_present() != entry.was_present;
    if (entry.is_present()) accumulate_totals(entry.process);
  }
  std::erase_if(short_lived_, [this](const ShortLivedProcess& process) {
    const ExitEvent& record = process.record;
    return is_mom_fork(record.name, record.never_execed, 0) || record.pid == demux_pid_ ||
           (record.uid == 0 && !selector_.may_run_as_root);
  });
}

void ProcessSet::accumulate_totals(const TrackedProcess& process) {
  const ProcStatm& sizes = process.get_sizes();
  ++totals_.process_count;
  totals_.summed_rss += sizes.rss;
  totals_.summed_vmem += sizes.vmem;
  totals_.summed_page_tables += process.get_page_tables();
  totals_.summed_rss_error += process.get_rss_error();
  totals_.largest_vmem = std::max(totals_.largest_vmem, sizes.vmem);
  totals_.largest_data = std::max(totals_.largest_data, sizes.data);
  if (sizes.rss <= totals_.largest_rss) return;
  totals_.largest_rss = sizes.rss;
  totals_.largest_process = {process.get_stat().id, process.get_stat().name};
}

void ProcessSet::remove_exited_processes() {
  short_lived_.clear();
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [pid, entry] = *next;
    entry.was_present = entry.is_present();
    entry.is_new_program = false;
    const bool is_removed = entry.process.has_exited() || entry.is_rejected;
    if (is_removed && !unread_.contains(pid)) release_pid(pid);
    next = is_removed ? entries_.erase(next) : std::next(next);
  }
}

void ProcessSet::read_parents() {
  reaped_faults_by_external_parent_.clear();
  pid_t previous_pid = 0;
  for (const auto& [pid, entry] : entries_) {
    const pid_t parent_pid = entry.process.get_stat().parent;
    if (std::exchange(previous_pid, parent_pid) == parent_pid) continue;
    if (const auto parent = entries_.find(parent_pid); parent != entries_.end()) {
      parent->second.was_waiting = parent->second.process.is_waiting_for_child();
    } else if (parent_pid != selector_.reaper &&
               !reaped_faults_by_external_parent_.contains(parent_pid)) {
      if (const auto stat = proc_.read_stat(parent_pid)) {
        reaped_faults_by_external_parent_[parent_pid] = stat->reaped_faults;
      }
    }
  }
}

std::int64_t ProcessSet::read_unseen_reaped_faults() const {
  std::map<pid_t, std::int64_t> seen_faults_by_parent;
  for (const auto& [pid, entry] : entries_) {
    // A zombie has reported its final counts itself.
    if (!entry.process.has_exited() || entry.process.get_delta().is_peak_current) continue;
    const ProcStat& stat = entry.process.get_stat();
    seen_faults_by_parent[stat.parent] += stat.faults + stat.reaped_faults;
  }
  std::int64_t unseen_faults = 0;
  for (const auto& [pid, seen_faults] : seen_faults_by_parent) {
    const auto previous = reaped_faults_by_external_parent_.find(pid);
    if (previous == reaped_faults_by_external_parent_.end()) continue;
    const std::int64_t reaped_faults = proc_.read_stat(pid).value_or(ProcStat{}).reaped_faults;
    unseen_faults += std::max<std::int64_t>(0, reaped_faults - previous->second - seen_faults);
  }
  return unseen_faults;
}

std::vector<NamedProcess> ProcessSet::list_processes() const {
  std::vector<NamedProcess> processes;
  for (const auto& [pid, entry] : entries_) {
    const ProcStat& stat = entry.process.get_stat();
    if (entry.is_counted) processes.push_back({stat.id, stat.name});
  }
  return processes;
}

}  // namespace pbsmem
