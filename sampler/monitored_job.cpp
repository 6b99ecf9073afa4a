#include "sampler/monitored_job.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/user.hpp"
#include "kernel/own_cgroup.hpp"
#include "lifecycle/record_builder.hpp"
#include "monitor/memory_usage.hpp"
#include "scheduler/job_file.hpp"

namespace pbsmem {
namespace {

constexpr auto kMinSaveInterval = 250ms;
/// Without process events, a process that forks and exits is untracked until its child is
/// attributed.
constexpr auto kAttributionTimeout = 3s;

JobProcessSelector make_selector(const Checkpoint& checkpoint, const SamplerContext& context) {
  const Job& job = checkpoint.job;
  JobProcessSelector selector;
  selector.starter = checkpoint.starter;
  selector.hook = checkpoint.hook.value_or(ProcessId{}).pid;
  selector.job_id = job.id;
  selector.start_ticks = checkpoint.start_ticks;
  selector.task_sessions =
      [location = Job{.scheduler = job.scheduler, .id = job.id, .job_file = job.job_file}] {
        return read_task_sessions(location);
      };
  selector.may_run_as_root = job.user == "root";
  selector.mom = checkpoint.mom;
  selector.mom_stack = checkpoint.mom_stack;
  selector.address_space_limit = checkpoint.address_space_limit;
  selector.limit_process = [&launcher = context.launcher](ProcessId process, Bytes size) {
    return launcher.set_address_space_limit(process, size);
  };
  selector.is_traced = checkpoint.planned_limits != ProcessLimits{};
  selector.shell_needs_limit = checkpoint.shell_needs_limit;
  selector.own_cgroup = checkpoint.job_cgroup;
  selector.attach_process = [proc = context.monitor.get_shared_procfs(),
                             directory = selector.own_cgroup](ProcessId process) {
    return attach_to_own_cgroup(*proc, process, directory);
  };
  return selector;
}

struct JobFileStatus {
  bool exists = false;
  std::optional<Job> completed_job;
  std::optional<Seconds> walltime_limit;
};

}  // namespace

MonitoredJob::MonitoredJob(Checkpoint checkpoint, const SamplerContext& context,
                           std::shared_ptr<const ConfigFile> config_file, Instant now)
    : enforcement(checkpoint.breach),
      context_(context),
      checkpoint_(std::move(checkpoint)),
      writer_(context.store, checkpoint_.key),
      last_save_time_(now - kMinSaveInterval) {
  if (!checkpoint_.pending_ledger_line.empty()) {
    state_ = JobState::orphaned;
    orphan_deadline_ = now;
  } else if (checkpoint_.boot_id == get_boot_id()) {
    // While the prologue is still running, no process of the job can have been missed.
    const auto hook =
        context.monitor.get_procfs().read_stat(checkpoint_.hook.value_or(ProcessId{}).pid);
    const bool is_new = hook && hook->id == checkpoint_.hook && checkpoint_.snapshot.elapsed == 0s;
    // The prologue has just saved its checkpoint.
    if (is_new) checkpoint_.start = last_save_time_ = now;
    const Job& job = checkpoint_.job;
    JobProcessSelector selector = make_selector(checkpoint_, context);
    selector.is_traced &=
        config_file->resolve_config(job.node, job.queue, job.user).trace_allocations;
    monitor_ = context.monitor.add_job(std::move(selector), checkpoint_.start, now,
                                       std::exchange(checkpoint_.snapshot, {}));
    // The saved snapshot may be marked complete, which it no longer is.
    is_dirty_ = !is_new;
    if (is_new) next_refresh_ = now + kJobStartDelay;
    if (is_new && context.monitor.has_process_events() && !checkpoint_.shell_needs_limit) {
      monitor_->delay_first_sample(next_refresh_);
    }
  }
  set_config_file(std::move(config_file));
}

/// Does nothing while `is_pending`. `on_result` runs only if the task returned and the job exists.
template <class Task, class Callback>
void MonitoredJob::submit_task(bool& is_pending, Task task, Callback on_result) {
  if (std::exchange(is_pending, true)) return;
  context_.monitor.get_thread_pool().submit_task(
      std::move(task), [weak = weak_from_this(), &is_pending, on_result](const auto& result) {
        if (const auto self = weak.lock()) {
          is_pending = false;
          if (result) on_result(*result);
        }
      });
}

void MonitoredJob::set_config_file(std::shared_ptr<const ConfigFile> config_file) {
  config_file_ = std::move(config_file);
  apply_config();
}

void MonitoredJob::apply_config() {
  const Job& job = checkpoint_.job;
  config_ = config_file_->resolve_config(job.node, job.queue, job.user);
  apply_user_variables(config_, job.variables);
  if (!config_.enabled) {
    config_.policy = PolicyMode::off;
    config_.alert = AlertMode::none;
  }
  allowance_.reset();
  if (config_.policy != PolicyMode::off) {
    allowance_ = compute_allowance(job, config_, read_machine_info(config_));
  }
  if (!monitor_) return;
  monitor_->get_selector().interval = config_.interval;
  monitor_->get_selector().allowance = allowance_ ? std::optional(allowance_->size) : std::nullopt;
}

Instant MonitoredJob::run_periodic_tasks(Instant now, std::size_t job_count) {
  const Instant next_finalization = finalize_orphan_if_due(now);
  if (state_ != JobState::running) {
    return std::min(next_finalization, remove_monitor_if_idle(now));
  }
  if (now >= next_refresh_) refresh_metadata(now);
  record_usage_if_due(now);
  return std::min({next_finalization, next_refresh_, save_checkpoint_if_due(now, job_count)});
}

/// Torque writes the job file some seconds after the prologue, so this polls with backoff.
void MonitoredJob::refresh_metadata(Instant now) {
  const bool needs_user = monitor_ && !monitor_->get_selector().uid;
  const Clock::duration max_interval = context_.timeouts.job_file_poll;
  // No checkpoint could store the result any sooner.
  const auto backoff = std::max<Clock::duration>(refresh_interval_ * 2, kMinSaveInterval);
  refresh_interval_ =
      needs_user || !has_read_job_file_ ? std::min(backoff, max_interval) : max_interval;
  next_refresh_ = now + refresh_interval_;
  if (needs_user) look_up_user();
  if (!monitor_ || monitor_->get_elapsed(now) >= kMinSaveInterval) poll_job_file(now);
}

void MonitoredJob::look_up_user() {
  submit_task(
      is_looking_up_user_, [user = checkpoint_.job.user] { return find_account(user); },
      [this](const std::optional<Account>& account) {
        if (!account || !monitor_) return;
        monitor_->get_selector().uid = account->uid;
        context_.monitor.handle_selector_change();
      });
}

void MonitoredJob::poll_job_file(Instant now) {
  const bool has_processes = monitor_ && monitor_->has_tracked_processes();
  if (has_processes) orphan_deadline_.reset();
  if (has_processes && has_read_job_file_) return;
  submit_task(
      is_polling_job_file_,
      [job = checkpoint_.job, needs_read = !has_read_job_file_]() mutable {
        JobFileStatus status{.exists = access(job.job_file.c_str(), F_OK) == 0};
        if (status.exists && needs_read && read_job_file(job, Clock::now())) {
          status.walltime_limit = parse_walltime(get_attribute(
              read_job_attributes(job).value_or(JobAttributes{}), "Resource_List.walltime"));
          status.completed_job = std::move(job);
        }
        return status;
      },
      [this, has_processes, now](const JobFileStatus& status) {
        if (state_ != JobState::running) return;
        if (status.exists) {
          orphan_deadline_.reset();
        } else if (!has_processes && !orphan_deadline_) {
          orphan_deadline_ = now + context_.timeouts.orphan;
        }
        if (!status.completed_job) return;
        has_read_job_file_ = true;
        walltime_limit_ = status.walltime_limit;
        checkpoint_.job = *status.completed_job;
        is_dirty_ = true;
        apply_config();
      });
}

Instant MonitoredJob::save_checkpoint_if_due(Instant now, std::size_t job_count) {
  if (!monitor_ || is_writing_) return Instant::max();
  // Serializing a full timeline takes 1 ms, so the intervals grow with the number of jobs.
  const Clock::duration rate_limit = 2s * static_cast<int>(job_count);
  const Clock::duration age = now - last_save_time_;
  const Bytes peak = monitor_->get_peaks().rss.value_or(0_B);
  const Bytes tolerance = get_tolerance(peak);
  // A new peak is saved as soon as the growth pauses.
  const bool has_new_peak =
      peak > saved_peak_ + tolerance &&
      (age >= rate_limit || monitor_->get_usage().recent_growth < tolerance / 4);
  if (!is_dirty_ && !has_new_peak && age < std::max<Clock::duration>(60s, rate_limit)) {
    return Instant::max();
  }
  if (age < kMinSaveInterval) return last_save_time_ + kMinSaveInterval;
  saved_peak_ = peak;
  last_save_time_ = now;
  is_dirty_ = false;
  submit_write(writer_.make_save_operation(make_checkpoint(), SyncMode::yes));
  return Instant::max();
}

/// Supersedes a pending write. Logs an error only if it differs from the previous one.
void MonitoredJob::submit_write(CheckpointWriter::WriteOperation operation) {
  const int write_number = ++last_write_number_;
  is_writing_ = true;
  context_.monitor.get_thread_pool().submit_task(
      [operation = std::move(operation)]() -> std::string {
        try {
          operation();
          return "";
        } catch (const Error& error) {
          return error.what();
        }
      },
      [this, weak = weak_from_this(), write_number](const std::optional<std::string>& error) {
        if (weak.expired()) return;
        if (write_number == last_write_number_) is_writing_ = false;
        if (!error || *error == std::exchange(last_write_error_, *error)) return;
        if (!error->empty()) context_.log_warning(*error);
      });
}

Instant MonitoredJob::finalize_orphan_if_due(Instant now) {
  if (!orphan_deadline_ || now < *orphan_deadline_)
    return orphan_deadline_.value_or(Instant::max());
  mark_job_orphaned(now);
  // The helper releases the job once its ledger line is stored. Until then, this repeats.
  const bool is_launched =
      context_.launcher.launch_task({HelperTask::Kind::finalize_orphan, checkpoint_});
  orphan_deadline_ =
      now + (is_launched ? context_.timeouts.orphan_retry : context_.timeouts.file_poll);
  return *orphan_deadline_;
}

Instant MonitoredJob::remove_monitor_if_idle(Instant now) {
  if (!monitor_) return Instant::max();
  if (monitor_->has_tracked_processes()) last_process_time_ = now;
  if (now < last_process_time_ + kAttributionTimeout) {
    return last_process_time_ + kAttributionTimeout;
  }
  context_.monitor.remove_job(std::exchange(monitor_, nullptr), now);
  return Instant::max();
}

void MonitoredJob::stop_measurement(Instant now) {
  if (state_ != JobState::running) return;
  state_ = JobState::stopped;
  orphan_deadline_ = now + context_.timeouts.orphan;
  last_process_time_ = now;
  if (!monitor_) return;
  if (enforcement.is_terminating_job()) {
    // SIGTERM ends the shell and so the job, but a process in another session still needs SIGKILL.
    context_.monitor.sample_job(monitor_, now);
    checkpoint_.snapshot = monitor_->take_snapshot();
  } else {
    checkpoint_.snapshot = context_.monitor.remove_job(std::exchange(monitor_, nullptr), now);
  }
  checkpoint_.snapshot.complete = true;
  checkpoint_.snapshot.processes.clear();
}

void MonitoredJob::mark_job_orphaned(Instant now) {
  stop_measurement(now);
  if (state_ != JobState::stopped) return;
  state_ = JobState::orphaned;
  orphan_deadline_ = now;
}

void MonitoredJob::retain_ledger_line(std::string line, Instant now) {
  mark_job_orphaned(now);
  if (state_ != JobState::orphaned) return;
  checkpoint_.pending_ledger_line = std::move(line);
  orphan_deadline_ = now + context_.timeouts.orphan_retry;
  submit_write(writer_.make_save_operation(checkpoint_, SyncMode::yes));
}

void MonitoredJob::mark_job_released(Instant now) {
  stop_measurement(now);
  state_ = JobState::released;
  orphan_deadline_.reset();
  // The epilogue removed the checkpoint, but a pending write may have recreated it.
  if (writer_.has_operations()) submit_write(writer_.make_remove_operation());
}

Checkpoint MonitoredJob::make_checkpoint(bool is_complete) const {
  Checkpoint checkpoint = checkpoint_;
  if (monitor_ && state_ == JobState::running) {
    checkpoint.snapshot = monitor_->take_snapshot();
    checkpoint.snapshot.complete = is_complete;
  }
  return checkpoint;
}

void MonitoredJob::save_final_checkpoint(bool is_complete) {
  writer_.make_save_operation(make_checkpoint(is_complete), SyncMode::no)();
}

void MonitoredJob::set_breach(const PolicyBreach& breach) {
  checkpoint_.breach = breach;
  is_dirty_ = true;
}

}  // namespace pbsmem
