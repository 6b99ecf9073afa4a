#include "monitor/node_monitor.hpp"

#include <sys/epoll.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.hpp"

namespace pbsmem {
namespace {

/// Without events: short enough that pids do not wrap.
constexpr auto kPidSearchInterval = 250ms;
/// While events keep arriving they are drained in batches, which costs a tenth as much per event.
constexpr Clock::duration kEventBatchInterval = 100ms;

bool control_epoll(const Fd& epoll, int operation, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll.get(), operation, fd, &event) == 0;
}

}  // namespace

NodeMonitor::NodeMonitor(std::shared_ptr<const ProcFs> proc,
                         std::optional<ProcessEventSource> events, CpuClock read_cpu_time)
    : context_{std::move(proc), std::move(read_cpu_time), events.has_value()},
      wakeup_fd_(epoll_create1(EPOLL_CLOEXEC)),
      events_(std::move(events)) {
  for (const ThreadPool* pool : {&context_.pool, &caller_pool_}) {
    if (!control_epoll(wakeup_fd_, EPOLL_CTL_ADD, pool->get_completion_fd()))
      throw_errno("epoll_ctl");
  }
}

std::shared_ptr<JobMonitor> NodeMonitor::add_job(JobProcessSelector selector, Instant start,
                                                 Instant now, const MeasurementSnapshot& resumed) {
  // Processes that were forked before now, such as the hook, do not belong to the new job.
  if (jobs_.empty()) last_pid_ = get_procfs().read_last_pid().value_or(0);
  find_new_processes();
  if (jobs_.empty()) attributor_.clear_processes();
  auto job = std::make_shared<JobMonitor>(context_, std::move(selector), start, now, resumed);
  jobs_.push_back(job);
  context_.job_count = static_cast<int>(jobs_.size());
  read_node_memory(now);
  for (const auto& observer : observers_) observer->handle_job_added(job, resumed.measurement);
  if (start < now) scan_all_pids();
  return job;
}

MeasurementSnapshot NodeMonitor::remove_job(const std::shared_ptr<JobMonitor>& job, Instant now) {
  constexpr std::size_t kMaxOutlivingNameCount = 16;
  sample_job(job, now);
  tmpfs_monitor_.finish_job(*job, now);
  read_oom_log();
  job->read_cgroup_oom_state();
  MeasurementSnapshot snapshot = job->take_snapshot();
  std::vector<std::string>& names = snapshot.measurement.outlived_by;
  for (const NamedProcess& process : snapshot.processes) {
    const std::string name(process.name.get_text());
    if (names.size() < kMaxOutlivingNameCount && !std::ranges::contains(names, name)) {
      names.push_back(name);
    }
  }
  for (const auto& observer : observers_) observer->handle_job_removed(*job);
  std::erase(jobs_, job);
  context_.job_count = std::max(1, static_cast<int>(jobs_.size()));
  return snapshot;
}

Instant NodeMonitor::run_due_tasks(Instant now, bool may_be_readable) {
  caller_pool_.run_completions();
  const Instant update_due =
      update_processes(now, may_be_readable || std::ranges::contains(are_wakeups_enabled_, false));
  JobMonitors due_jobs;
  std::ranges::copy_if(jobs_, std::back_inserter(due_jobs),
                       [now](const auto& job) { return job->get_due_time() <= now; });
  // Reclaim then takes pages from processes that do not run.
  const bool is_memory_low = node_memory_ && node_memory_->available < node_memory_->total / 20;
  sample_jobs(due_jobs, now, is_memory_low);

  Instant next = std::min(
      {update_due, context_.pool.add_thread_if_stalled(), caller_pool_.add_thread_if_stalled()});
  for (const auto& job : jobs_) next = std::min(next, std::max(now, job->get_due_time()));
  return next;
}

void NodeMonitor::sample_job(const std::shared_ptr<JobMonitor>& job, Instant now) {
  update_processes(now);
  node_memory_due_ = now;
  sample_jobs({job}, now, true);
  context_.pool.add_thread_if_stalled();
}

Instant NodeMonitor::update_processes(Instant now, bool may_have_events) {
  if (may_have_events) find_new_processes();
  if (!events_) attributor_.attribute_due_processes(now);
  // After the search: a child that was forked before its parent changed cgroup is known by then.
  context_.pool.run_completions();
  Instant due = attributor_.attribute_due_processes(now);
  for (const auto& observer : observers_) due = std::min(due, observer->process_events(now));

  // The first event after a quiet period wakes the caller; the following ones are batched.
  if (std::exchange(has_recent_events_, false) && now >= batch_end_) {
    batch_end_ = now + kEventBatchInterval * 3 / 2;
    batch_end_ -= batch_end_.time_since_epoch() % kEventBatchInterval;
  }
  const bool is_batching = now < batch_end_;
  // Some daemons start several threads a second. Their exit records can wait for the next sample.
  if (std::exchange(has_unrelated_exits_, false)) exit_wakeup_time_ = now + 1s;
  const bool wakes_for_forks = events_ && !jobs_.empty() && !is_batching;
  set_event_wakeups({wakes_for_forks, wakes_for_forks && now >= exit_wakeup_time_});
  Instant search_due = Instant::max();
  if (jobs_.empty()) {
    search_due = now + 1s;
  } else if (!events_) {
    search_due = now + kPidSearchInterval;
  } else if (is_batching) {
    search_due = batch_end_;
  }
  return std::min(due, search_due);
}

void NodeMonitor::set_event_wakeups(std::array<bool, 2> are_enabled) {
  for (std::size_t index = 0; index < are_enabled.size(); ++index) {
    const bool is_enabled = are_enabled[index];
    if (std::exchange(are_wakeups_enabled_[index], is_enabled) == is_enabled) continue;
    control_epoll(wakeup_fd_, is_enabled ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
                  events_->get_fds()[index]);
  }
}

void NodeMonitor::sample_jobs(const JobMonitors& jobs, Instant now, bool is_full) {
  if (jobs.empty()) return;
  if (has_shared_size_changed() || now >= node_memory_due_ ||
      std::ranges::any_of(jobs, [](const auto& job) {
        return !job->is_cgroup_complete() && job->process_accountant_.can_copy_on_write();
      })) {
    read_node_memory(now);
  }
  bool has_exit = false;
  for (const auto& job : jobs) {
    // A process that exited since the last drain has queued its record by now.
    has_exit |= job->take_sample(now, is_full, [this] {
      if (events_) drain_events();
    });
  }
  if (has_exit) read_oom_log();
}

/// A tmpfs file can be deleted before the next periodic read of meminfo.
bool NodeMonitor::has_shared_size_changed() {
  if (std::ranges::all_of(jobs_, &JobMonitor::is_cgroup_complete)) return false;
  const Bytes size = get_procfs().read_shared_size();
  if (get_absolute_difference(size, shared_size_) <= TmpfsMonitor::kNegligibleChange) return false;
  shared_size_ = size;
  return true;
}

std::shared_ptr<JobMonitor> NodeMonitor::find_job(pid_t pid) const {
  const auto owner = context_.pid_owners.find(pid);
  if (owner == context_.pid_owners.end()) return nullptr;
  const auto job = std::ranges::find(jobs_, owner->second,
                                     [](const auto& candidate) { return &candidate->processes_; });
  return job == jobs_.end() ? nullptr : *job;
}

void NodeMonitor::find_new_processes() {
  // Probing pids one by one is faster than listing /proc up to about this many.
  constexpr pid_t kMaxProbedPidCount = 4096;
  if (events_) return drain_events();
  const pid_t previous_pid =
      std::exchange(last_pid_, get_procfs().read_last_pid().value_or(last_pid_));
  if (jobs_.empty()) return;
  const bool has_wrapped = last_pid_ < previous_pid;
  if (!has_wrapped && last_pid_ - previous_pid <= kMaxProbedPidCount) {
    for (pid_t pid = previous_pid + 1; pid <= last_pid_; ++pid) add_unknown_pid(pid);
    return;
  }
  for (const pid_t pid : get_procfs().list_pids()) {
    if (pid > previous_pid || (has_wrapped && pid <= last_pid_)) add_unknown_pid(pid);
  }
}

void NodeMonitor::drain_events() {
  // A fork storm must not prevent sampling.
  constexpr int kMaxBatchCount = 64;
  const PidOwnerMap& owners = context_.pid_owners;
  bool has_lost_events = false;
  batch_.more = true;
  for (int batch_count = 0; batch_.more && batch_count < kMaxBatchCount; ++batch_count) {
    events_->drain_events(batch_);
    if (jobs_.empty()) continue;
    has_lost_events |= batch_.lost;
    has_recent_events_ |= !batch_.forks.empty() || batch_.more;
    for (const ForkEvent& fork : batch_.forks) {
      check_pid_reuse(fork.child);
      if (const auto owner = owners.find(fork.parent); owner != owners.end()) {
        owner->second->add_process(fork.child, fork.parent, fork.at);
      } else {
        attributor_.add_process(fork.child, fork.parent, fork.at);
      }
    }
    for (const ExitEvent& record : batch_.exits) {
      if (const auto owner = owners.find(record.pid); owner != owners.end()) {
        has_recent_events_ = true;
        owner->second->record_exit(record);
      } else {
        has_unrelated_exits_ |= batch_.forks.empty();
        attributor_.record_exit(record);
      }
    }
  }
  if (!has_lost_events) return;
  for (const auto& job : jobs_) job->record_lost_events();
  scan_all_pids();
}

void NodeMonitor::scan_all_pids() {
  for (const pid_t pid : get_procfs().list_pids()) add_unknown_pid(pid);
}

void NodeMonitor::add_unknown_pid(pid_t pid) {
  check_pid_reuse(pid);
  if (!context_.pid_owners.contains(pid)) attributor_.add_process(pid);
}

/// A job that is sampled seldom may still track an earlier process with this pid.
void NodeMonitor::check_pid_reuse(pid_t pid) {
  const auto owner = context_.pid_owners.find(pid);
  if (owner != context_.pid_owners.end()) owner->second->drop_entry_if_pid_reused(pid);
}

void NodeMonitor::read_node_memory(Instant now) {
  node_memory_due_ = now + 950ms;
  std::vector<double> demands;
  demands.reserve(jobs_.size());
  for (const auto& job : jobs_) demands.push_back(job->get_polling_cpu_share());
  context_.fair_polling_share = compute_fair_share(std::move(demands), kPollingCpuShare);
  const auto memory = get_procfs().read_meminfo();
  if (!memory) return;
  // A nearly full node can run out of memory, and recover, within that interval.
  if (memory->available < std::max(2_GiB, memory->total / 10)) node_memory_due_ = now + 50ms;
  const MemInfo previous = std::exchange(node_memory_, memory).value_or(*memory);
  for (const auto& job : jobs_) job->record_node_memory(previous, *memory);
  tmpfs_monitor_.record_node_shared_size(now, memory->shared);
}

void NodeMonitor::read_oom_log() {
  for (const OomLogEntry& victim : oom_log_.read_victims()) {
    for (const auto& job : jobs_) job->match_oom_victim(victim);
  }
}

}  // namespace pbsmem
