#include "monitor/process_attribution.hpp"

#include <algorithm>

#include "kernel/cgroup_path.hpp"

namespace pbsmem {
namespace {

constexpr auto kMaxRetryDelay = 60s;
/// How long a process of root's may still become a job's: sshd and the MOM fork as root.
constexpr auto kRootProcessTimeout = 5s;

struct JobMatchCandidate {
  std::string job_id;
  std::function<std::vector<pid_t>()> list_task_sessions;
};

/// The cgroup takes precedence over the environment, which a user can copy from job to job.
std::optional<std::size_t> find_matching_job(const ProcFs& proc, const ProcStat& stat,
                                             const std::vector<JobMatchCandidate>& candidates) {
  const auto find_index = [&candidates](auto predicate) -> std::optional<std::size_t> {
    const auto match = std::ranges::find_if(candidates, predicate);
    return match == candidates.end() ? std::nullopt : std::optional(match - candidates.begin());
  };
  const std::string membership = read_control_file(proc.get_path(stat.id.pid, "cgroup"));
  const auto index = find_index(
      [&](const JobMatchCandidate& job) { return is_in_job_cgroup(membership, job.job_id); });
  if (index) return index;
  if (const auto job_id = proc.read_environment_variable(stat.id.pid, "PBS_JOBID")) {
    return find_index([&](const JobMatchCandidate& job) { return job.job_id == *job_id; });
  }
  return find_index([&](const JobMatchCandidate& job) {
    return job.list_task_sessions && std::ranges::contains(job.list_task_sessions(), stat.session);
  });
}

bool is_sshd(const ProcFs& proc, pid_t pid) {
  const auto stat = proc.read_stat(pid);
  return stat && stat->name.get_text().starts_with("sshd");
}

}  // namespace

void ProcessAttributor::add_process(pid_t pid, pid_t parent, std::optional<Instant> forked_at) {
  const auto entry = unattributed_.find(parent);
  const bool is_child_of_known = entry != unattributed_.end() && entry->second.origin != 0;
  const pid_t origin = is_child_of_known && !is_mom(parent) ? entry->second.origin : parent;
  const bool is_ignored = entry != unattributed_.end() && entry->second.is_ignored;
  unattributed_[pid] = {parent, forked_at, origin, is_mom(origin)};
  if (is_ignored) ignore_process(pid);
}

void ProcessAttributor::ignore_process(pid_t pid) {
  const auto entry = unattributed_.find(pid);
  if (entry == unattributed_.end()) return;
  entry->second = {.due = Instant::max(), .is_ignored = true};
}

bool ProcessAttributor::is_mom(pid_t pid) const {
  return pid != 0 &&
         std::ranges::any_of(jobs_, [pid](const auto& job) { return job->selector_.mom == pid; });
}

void ProcessAttributor::record_exit(const ExitEvent& record) {
  // A rank that lives this long has been looked up.
  constexpr auto kMaxUnexaminedLifetime = 1s;
  const auto entry = unattributed_.find(record.pid);
  if (entry == unattributed_.end()) return;
  if (entry->second.is_ignored) {
    unattributed_.erase(entry);
    return;
  }
  // A task that exited before its job was known. A fork's mark includes its parent's memory.
  const Bytes size = record.never_execed ? get_page_size() * record.faults : record.peak_rss;
  const pid_t origin = entry->second.origin;
  const bool may_be_ssh_rank = record.lifetime <= kMaxUnexaminedLifetime &&
                               size >= get_tolerance(0_B) && is_sshd(*context_.proc, origin);
  for (const auto& job : jobs_) {
    const JobProcessSelector& selector = job->selector_;
    if (origin != 0 && record.uid == selector.uid && (origin == selector.mom || may_be_ssh_rank)) {
      job->peak_tracker_.record_unmeasured_memory(size);
    }
  }
  if (!context_.proc->has_process(record.pid)) unattributed_.erase(entry);
}

void ProcessAttributor::schedule_all_processes() {
  for (auto& [pid, process] : unattributed_) {
    if (!process.is_ignored) process.due = Instant::min();
  }
}

Instant ProcessAttributor::attribute_due_processes(Instant now) {
  const ProcFs& proc = *context_.proc;
  std::vector<ProcStat> due_processes;
  const auto should_drop = [&](pid_t pid, UnattributedProcess& process) {
    if (process.is_lookup_running || process.due > now) return false;
    const bool is_first_attempt = process.retry_delay < 10ms;
    process.retry_delay = std::min<Clock::duration>(process.retry_delay * 3, kMaxRetryDelay);
    process.due = now + process.retry_delay;
    const auto stat = proc.has_process(pid) ? proc.read_stat(pid) : std::nullopt;
    // A pid is allocated shortly before its process appears.
    if (!stat) return !is_first_attempt || process.forked_at.has_value();
    if (stat->kernel_thread || stat->secondary_thread || context_.pid_owners.contains(pid))
      return true;
    due_processes.push_back(*stat);
    return false;
  };
  for (auto next = unattributed_.begin(); next != unattributed_.end();) {
    next = should_drop(next->first, next->second) ? unattributed_.erase(next) : std::next(next);
  }
  // Parents first.
  std::ranges::stable_sort(due_processes, {}, [](const ProcStat& stat) { return stat.id.started; });
  for (const ProcStat& stat : due_processes) {
    const auto entry = unattributed_.find(stat.id.pid);
    if (entry != unattributed_.end() && !try_attribute_process(entry->second, stat)) {
      unattributed_.erase(stat.id.pid);
    }
  }
  // Only the MOM's tasks are worth frequent wake-ups.
  Instant next_due = Instant::max();
  for (const auto& [pid, process] : unattributed_) {
    if (process.is_lookup_running) continue;
    next_due = std::min(
        next_due, process.descends_from_mom ? process.due : std::max(process.due, now + 250ms));
  }
  return next_due;
}

bool ProcessAttributor::try_attribute_process(UnattributedProcess& process, const ProcStat& stat) {
  if (stat.zombie && stat.threads < 2) return false;
  const auto parent_owner = context_.pid_owners.find(stat.parent);
  JobMonitor* related_job = nullptr;
  JobMonitors candidates;
  for (const auto& job : jobs_) {
    const JobProcessSelector& selector = job->selector_;
    if (parent_owner != context_.pid_owners.end() && parent_owner->second == &job->processes_) {
      related_job = job.get();
    }
    if (stat.id.started < selector.start_ticks) continue;
    // Once the starter has exited, its pid can name another session.
    const bool is_in_session = selector.starter && stat.session == selector.starter->pid &&
                               job->processes_.contains_process(*selector.starter);
    if (related_job == nullptr && (is_in_session || stat.parent == selector.reaper)) {
      related_job = job.get();
    }
    if (!selector.job_id.empty()) candidates.push_back(job);
  }
  if (related_job == nullptr && candidates.empty()) return false;
  const auto status = context_.proc->read_status(stat.id.pid);
  if (!status) return false;
  if (related_job != nullptr &&
      (status->uid != 0 || related_job->selector_.may_run_as_root ||
       (stat.never_execed && stat.stack_start == related_job->selector_.mom_stack))) {
    assign_process(stat.id.pid, stat.parent, related_job->processes_);
    return false;
  }
  const bool has_unresolved_user =
      std::ranges::any_of(candidates, [](const auto& job) { return !job->selector_.uid; });
  std::erase_if(candidates, [&](const auto& job) { return job->selector_.uid != status->uid; });
  if (candidates.empty()) {
    return has_unresolved_user || (status->uid == 0 && process.retry_delay < kRootProcessTimeout);
  }
  process.is_lookup_running = true;
  start_job_lookup(stat, candidates);
  return true;
}

void ProcessAttributor::start_job_lookup(const ProcStat& stat, const JobMonitors& candidates) {
  std::vector<JobMatchCandidate> criteria;
  for (const auto& job : candidates) {
    criteria.push_back({job->selector_.job_id, job->selector_.task_sessions});
  }
  const std::vector<std::weak_ptr<JobMonitor>> weak_jobs(candidates.begin(), candidates.end());
  context_.pool.submit_task(
      [proc = context_.proc, stat, criteria] { return find_matching_job(*proc, stat, criteria); },
      [this, stat, weak_jobs](std::optional<std::optional<std::size_t>> result) {
        const auto index = result.value_or(std::nullopt);
        const auto entry = unattributed_.find(stat.id.pid);
        if (entry == unattributed_.end()) return;
        entry->second.is_lookup_running = false;
        const auto job = index ? weak_jobs[*index].lock() : nullptr;
        const auto current_stat = context_.proc->read_stat(stat.id.pid);
        if (!job || !current_stat || current_stat->id != stat.id) return;
        assign_process(stat.id.pid, stat.parent, job->processes_);
        if (stat.parent == job->selector_.mom) ++job->attributed_task_count_;
        job->request_sample();
      });
}

/// Also assigns the descendants whose forks were reported meanwhile.
void ProcessAttributor::assign_process(pid_t pid, pid_t parent, ProcessSet& owner) {
  const UnattributedProcess process = unattributed_.extract(pid).mapped();
  owner.add_process(pid, process.parent != 0 ? process.parent : parent, process.forked_at);
  if (!context_.has_process_events) return;
  std::vector<pid_t> children;
  for (const auto& [child, candidate] : unattributed_) {
    if (candidate.parent == pid) children.push_back(child);
  }
  for (const pid_t child : children) {
    if (unattributed_.contains(child)) assign_process(child, pid, owner);
  }
}

}  // namespace pbsmem
