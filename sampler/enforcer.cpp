#include "sampler/enforcer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

namespace pbsmem {
namespace {

using EnforcementAction = EnforcementStateMachine::EnforcementAction;

/// After this, a victim that is blocked in I/O no longer defers the next one.
constexpr auto kVictimExitTimeout = 30s;

Bytes get_unreclaimable_usage(const MonitoredJob& job) {
  return job.get_monitor()->get_usage().unreclaimable;
}

bool is_job_killable(const std::shared_ptr<MonitoredJob>& job) {
  return job->get_monitor() && job->get_allowance() && job->get_allowance()->kills;
}

Bytes compute_bytes_over_limit(const std::shared_ptr<MonitoredJob>& job) {
  return get_unreclaimable_usage(*job) - job->get_allowance().value_or(Allowance{kMaxSize}).size;
}

}  // namespace

Instant PolicyEnforcer::enforce_policy(const MonitoredJobs& jobs, Instant now) {
  erase_exited_processes(now);
  Instant next = Instant::max();
  if (std::ranges::any_of(jobs, is_job_killable)) {
    if (!std::exchange(is_memory_locked_, true)) context_.launcher.lock_own_memory();
    if (now >= next_pressure_update_) update_pressure(jobs, now);
    next = next_pressure_update_;
  } else {
    pressure_ = MemoryPressure::none;
    last_available_.reset();
  }
  const MonitoredJob* victim = select_victim(jobs, now);
  for (const auto& job : jobs) {
    next = std::min(next, update_job_state(*job, job.get() == victim, now));
  }
  return next;
}

Instant PolicyEnforcer::update_job_state(MonitoredJob& job, bool is_victim, Instant now) {
  const auto& monitor = job.get_monitor();
  EnforcementStateMachine& enforcement = job.enforcement;
  if (!monitor || (!job.get_allowance() && enforcement.get_deadline() == Instant::max())) {
    return Instant::max();
  }
  if (now >= enforcement.get_deadline()) context_.monitor.sample_job(monitor, now);
  const EnforcementAction action = enforcement.select_action(
      {now, get_unreclaimable_usage(job), monitor->get_last_scan_start(), pressure_, is_victim},
      job.get_allowance(), job.get_config().policy_grace);
  execute_action(job, action, now);
  return enforcement.get_deadline();
}

void PolicyEnforcer::update_pressure(const MonitoredJobs& jobs, Instant now) {
  // An upper bound on how fast any node's memory fills, which determines the polling interval.
  constexpr Bytes kMaxFillPerSecond = 16_GiB;
  const auto memory = context_.monitor.get_procfs().read_meminfo();
  next_pressure_update_ = now + 1s;
  if (!memory) return;
  const Seconds interval = now - std::exchange(last_pressure_update_, now);
  const Bytes decline =
      std::exchange(last_available_, memory->available).value_or(0_B) - memory->available;
  const Bytes decline_per_second = decline.scale_bytes(1s / std::max<Seconds>(interval, 10ms));
  pressure_ = classify_pressure(memory->total, memory->available, decline_per_second);
  // A job that fills the node within a second can use up the reserve between two slower polls.
  const Seconds min_interval = decline_per_second > memory->available ? 10ms : 50ms;
  const Seconds time_to_fill = 1s * (memory->available / kMaxFillPerSecond);
  next_pressure_update_ = now + std::chrono::duration_cast<Clock::duration>(
                                    std::clamp<Seconds>(time_to_fill, min_interval, 1s));
  if (pressure_ == MemoryPressure::none) return;
  for (const auto& job : jobs) {
    if (is_job_killable(job)) job->get_monitor()->shorten_interval();
  }
}

/// Stops at the first live process, so that each call reads few files.
void PolicyEnforcer::erase_exited_processes(Instant now) {
  if (exiting_processes_.empty()) return;
  if (now - last_termination_ > kVictimExitTimeout) exiting_processes_.clear();
  for (; !exiting_processes_.empty(); exiting_processes_.pop_back()) {
    const ProcessId process = exiting_processes_.back();
    const auto stat = context_.monitor.get_procfs().read_stat(process.pid);
    if (stat && stat->id == process && (!stat->zombie || stat->threads > 1)) return;
  }
  // The next victim is selected only from readings that were taken after this one's exit.
  last_available_.reset();
  next_pressure_update_ = now;
  pressure_ = MemoryPressure::none;
}

/// The job with the largest excess, if the node is under pressure and no victim is still exiting.
const MonitoredJob* PolicyEnforcer::select_victim(const MonitoredJobs& jobs, Instant now) {
  if (pressure_ == MemoryPressure::none || !exiting_processes_.empty()) return nullptr;
  MonitoredJobs candidates;
  for (const auto& job : jobs) {
    if (!is_job_killable(job) || job->enforcement.is_terminating_job()) continue;
    if (job->enforcement.is_confirming_breach()) return nullptr;
    candidates.push_back(job);
  }
  const auto has_excess = [](const auto& job) { return compute_bytes_over_limit(job) > 0_B; };
  if (std::ranges::none_of(candidates, has_excess)) return nullptr;
  // The last sample of the job that caused the pressure may predate its growth.
  for (const auto& job : candidates) context_.monitor.sample_job(job->get_monitor(), now);
  const auto& victim = *std::ranges::max_element(candidates, {}, compute_bytes_over_limit);
  return has_excess(victim) ? victim.get() : nullptr;
}

void PolicyEnforcer::execute_action(MonitoredJob& job, EnforcementAction action, Instant now) {
  // The job was sampled at `now`, either at its deadline or by select_victim().
  if (action == EnforcementAction::scan_smaps) job.get_monitor()->start_smaps_scan();
  const bool is_audit = job.get_config().policy == PolicyMode::audit;
  const bool is_sister = job.get_job().role == NodeRole::sister;
  if (const auto& allowance = job.get_allowance();
      allowance && (action == EnforcementAction::warn || action == EnforcementAction::terminate)) {
    job.set_breach(
        {.killed = action == EnforcementAction::terminate,
         .emergency = job.enforcement.has_skipped_grace(),
         .used = get_unreclaimable_usage(job),
         .allowance = allowance->size,
         .by_request = allowance->by_request,
         .at = std::chrono::round<std::chrono::milliseconds>(job.get_monitor()->get_elapsed(now)),
         .audit = is_audit});
  }
  if (action == EnforcementAction::warn) {
    job.count_event(CounterFamily::policy_action, is_audit ? "audit" : "warn");
    log_decision(job, is_audit ? "recorded for the audit" : "warned");
    // A sister has no log of the job, so the first node's epilogue mails its warning.
    if (!is_audit && !is_sister) {
      context_.launcher.launch_task({HelperTask::Kind::warn_user, job.make_checkpoint()});
    }
  }
  if (action == EnforcementAction::terminate) {
    last_termination_ = now;
    signal_job(job, SIGTERM);
    job.count_event(CounterFamily::policy_action, "kill");
    log_decision(job, job.enforcement.has_skipped_grace()
                          ? "sent TERM with no grace, as the node is nearly out of memory"
                          : "sent TERM");
    if (is_sister) {
      context_.launcher.launch_task({HelperTask::Kind::delete_job, job.get_checkpoint()});
    } else if (job.get_job().interactive && job.get_allowance()) {
      // An interactive shell ignores SIGTERM, so the terminal stays open until SIGKILL.
      context_.launcher.launch_task(
          {HelperTask::Kind::notify_terminal, job.get_checkpoint(),
           fmt::format("Killed by the site's memory policy: the job held {}, and is allowed {}.",
                       format_bytes(get_unreclaimable_usage(job)),
                       format_bytes(job.get_allowance()->size))});
    }
  }
  // A job that keeps forking may have no tracked process when the first SIGKILL is due.
  if ((action == EnforcementAction::kill || action == EnforcementAction::kill_again) &&
      signal_job(job, SIGKILL) && !std::exchange(job.has_received_sigkill, true)) {
    log_decision(job, "sent KILL");
  }
}

bool PolicyEnforcer::signal_job(const MonitoredJob& job, int signal) {
  bool has_signalled = false;
  for (const NamedProcess& process : job.get_monitor()->list_processes()) {
    if (!context_.launcher.send_signal(process.id, signal)) continue;
    has_signalled = true;
    if (signal == SIGTERM) exiting_processes_.push_back(process.id);
  }
  return has_signalled;
}

void PolicyEnforcer::log_decision(const MonitoredJob& job, std::string_view decision) const {
  const PolicyBreach breach = job.get_checkpoint().breach.value_or(PolicyBreach{});
  context_.log_warning(fmt::format("job {} of {}: holds {}, over its allowance of {}; {}",
                                   job.get_job().id, job.get_job().user, format_bytes(breach.used),
                                   format_bytes(breach.allowance), decision));
}

}  // namespace pbsmem
