#include "sampler/event_loop.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "codec/record_json.hpp"
#include "codec/status_json.hpp"
#include "sampler/alerter.hpp"

namespace pbsmem {
namespace {

bool is_same_directory(const std::filesystem::path& left, const std::filesystem::path& right) {
  std::error_code ignored_error;
  return equivalent(left, right, ignored_error);
}

bool is_job_released(const std::shared_ptr<MonitoredJob>& job) {
  return job->get_state() == JobState::released;
}

}  // namespace

void remove_socket_and_pid_file(const CheckpointStore& store) {
  // First, since a successor can start, and create its own, once the hooks' socket is gone.
  std::error_code ignored_error;
  std::filesystem::remove_all(get_query_directory(store.get_path()), ignored_error);
  unlink(store.get_pid_file_path().c_str());
  unlink(store.get_socket_path().c_str());
}

SamplerEventLoop::SamplerEventLoop(const SamplerContext& context, SamplerPaths paths, int listener)
    : context_(context),
      paths_(std::move(paths)),
      rpc_server_(listener),
      query_server_(context.store.get_path(),
                    std::bind_front(&SamplerEventLoop::handle_query, this)),
      enforcer_(context),
      metrics_(context),
      initial_files_(read_file_status(paths_, context.store, {})),
      files_(initial_files_),
      next_spool_cleanup_(context.clock.get_time() + context.timeouts.node_report_retention),
      last_busy_time_(context.clock.get_time()) {
  auto [checkpoints, errors] = context.store.load_checkpoints();
  for (std::string& error : errors) context.log_warning(std::move(error));
  for (Checkpoint& checkpoint : checkpoints) {
    add_job(std::move(checkpoint), context.clock.get_time());
  }
}

std::optional<WorkerExitCode> SamplerEventLoop::run_iteration(std::span<pollfd> external_fds) {
  Instant next = run_due_tasks(context_.clock.get_time());
  const auto target = std::exchange(migration_target_, std::nullopt);
  if (target && migrate_jobs(*target)) return WorkerExitCode::idle;
  if (pending_exit_ && rpc_server_.is_idle()) {
    save_final_checkpoints(true);
    if (pending_exit_ == WorkerExitCode::idle) {
      export_final_metrics();
      remove_socket_and_pid_file(context_.store);
    }
    return pending_exit_;
  }

  poll_fds_.assign(external_fds.begin(), external_fds.end());
  poll_fds_.push_back({context_.monitor.get_wakeup_fd(), POLLIN, 0});
  const std::size_t first_query_index = poll_fds_.size();
  next = std::min(next, query_server_.append_poll_fds(poll_fds_, context_.clock.get_time()));
  const std::size_t first_rpc_index = poll_fds_.size();
  rpc_server_.append_poll_fds(poll_fds_);
  context_.clock.wait_for_events(poll_fds_, next);
  std::copy_n(poll_fds_.begin(), external_fds.size(), external_fds.begin());
  is_monitor_fd_readable_ = poll_fds_[external_fds.size()].revents != 0;
  if (std::ranges::any_of(std::span(poll_fds_).subspan(first_rpc_index), &pollfd::revents)) {
    rpc_server_.serve_connections([this](HookRequest request, pid_t client_pid) {
      context_.monitor.ignore_process(client_pid);
      return handle_request(std::move(request));
    });
  }
  query_server_.serve_queries(std::span(poll_fds_).subspan(first_query_index),
                              context_.clock.get_time());
  return std::nullopt;
}

QueryServer::ReplySerializer SamplerEventLoop::handle_query(uid_t uid, const Query& query) const {
  const Instant now = context_.clock.get_time();
  const auto* record_query = std::get_if<RecordQuery>(&query);
  if (record_query == nullptr) {
    return [node = NodeStatus{.jobs = list_job_statuses(jobs_, uid, now)}] {
      return serialize_node_status(node);
    };
  }
  // The server's name is optional in the id.
  const std::string stem = get_file_stem(record_query->job_id);
  for (const auto& job : jobs_) {
    if (!job->is_job_visible_to_user(uid) || get_file_stem(job->get_job().id) != stem) continue;
    return [record = job->make_running_record(now)] { return serialize_record(record); };
  }
  return [] { return std::string(); };
}

/// Pool completions run only inside NodeMonitor::run_due_tasks(), and none adds or removes a job.
Instant SamplerEventLoop::run_due_tasks(Instant now) {
  Instant next = context_.monitor.run_due_tasks(now, is_monitor_fd_readable_);
  next = std::min(next, enforcer_.enforce_policy(jobs_, now));
  for (const auto& job : jobs_) next = std::min(next, job->run_periodic_tasks(now, jobs_.size()));
  std::erase_if(jobs_, [](const auto& job) { return job->is_finished(); });
  next = std::min(next, check_alerts(context_, jobs_, now));
  metrics_.export_metrics_if_due(jobs_, *files_.config_file, now);
  query_server_.add_user(0, now);
  for (const auto& job : jobs_) {
    if (!job->is_job_measured()) continue;
    query_server_.add_user(job->get_monitor()->get_selector().uid.value_or(0), now);
  }
  if (!jobs_.empty() || !rpc_server_.is_idle()) last_busy_time_ = now;
  if (!is_polling_files_ && now >= earliest_file_poll_) poll_files(now);
  // The supervisor's heartbeat needs an iteration even while a poll is blocked.
  const bool is_poll_blocked = is_polling_files_ && now >= next_file_poll_;
  next = std::min(next, is_poll_blocked ? now + context_.timeouts.file_poll : next_file_poll_);
  return std::min(next, context_.monitor.get_thread_pool().add_thread_if_stalled());
}

HookReply SamplerEventLoop::handle_request(HookRequest request) {
  const Instant now = context_.clock.get_time();
  if (pending_exit_ == WorkerExitCode::idle) pending_exit_.reset();
  last_busy_time_ = now;
  if (auto* registration = std::get_if<RegisterRequest>(&request)) {
    const Checkpoint& checkpoint = registration->checkpoint;
    if (!is_job_id(checkpoint.job.id) || !checkpoint.key.starts_with(checkpoint.job.id + "+")) {
      return std::unexpected(
          fmt::format("invalid job id '{}' or key '{}'", checkpoint.job.id, checkpoint.key));
    }
    add_job(std::move(registration->checkpoint), now);
    // The job starts under the current configuration, and a spooled ledger line is retried.
    next_ledger_replay_ = now;
    earliest_file_poll_ = next_file_poll_ = std::min(next_file_poll_, now + kJobStartDelay);
    return std::nullopt;
  }
  if (const auto* stop = std::get_if<StopRequest>(&request)) return stop_job(stop->job_id, now);
  if (const auto* retain = std::get_if<RetainRequest>(&request)) {
    return update_job(retain->key,
                      [&](MonitoredJob& job) { job.retain_ledger_line(retain->ledger_line, now); });
  }
  return update_job(std::get<ReleaseRequest>(request).key,
                    [now](MonitoredJob& job) { job.mark_job_released(now); });
}

void SamplerEventLoop::add_job(Checkpoint checkpoint, Instant now) {
  const auto has_same_key = [&](const auto& job) {
    return job->get_checkpoint().key == checkpoint.key;
  };
  if (std::ranges::any_of(jobs_, has_same_key)) return;
  for (const auto& earlier_run : jobs_) {
    if (earlier_run->get_job().id != checkpoint.job.id) continue;
    earlier_run->mark_job_orphaned(now);
    // The rerun's tasks have the same job id, and must not get the earlier run's SIGKILL.
    if (const auto& monitor = earlier_run->get_monitor()) monitor->get_selector().job_id.clear();
  }
  jobs_.push_back(
      std::make_shared<MonitoredJob>(std::move(checkpoint), context_, files_.config_file, now));
}

HookReply SamplerEventLoop::stop_job(const std::string& job_id, Instant now) {
  for (const auto& job : jobs_) {
    if (job->get_job().id != job_id || job->get_state() > JobState::stopped) continue;
    job->stop_measurement(now);
    return job->get_checkpoint();
  }
  return std::unexpected(fmt::format("job {} is not registered", job_id));
}

HookReply SamplerEventLoop::update_job(const std::string& key,
                                       const std::function<void(MonitoredJob&)>& update) {
  const auto job = std::ranges::find(
      jobs_, key, [](const auto& candidate) { return candidate->get_checkpoint().key; });
  if (job == jobs_.end()) return std::unexpected(fmt::format("no job has the key {}", key));
  update(**job);
  return std::nullopt;
}

void SamplerEventLoop::poll_files(Instant now) {
  const SamplerTimeouts& timeouts = context_.timeouts;
  // A sample usually wakes the loop between the two.
  earliest_file_poll_ = now + timeouts.file_poll * 9 / 10;
  next_file_poll_ = now + timeouts.file_poll;
  if (now >= next_spool_cleanup_) {
    next_spool_cleanup_ = now + timeouts.node_report_retention;
    context_.launcher.launch_task({HelperTask::Kind::remove_expired_files});
  }
  is_polling_files_ = true;
  context_.monitor.get_thread_pool().submit_task(
      [paths = paths_, store = context_.store, previous = files_, timeouts,
       is_idle = now - last_busy_time_ >= timeouts.idle_exit] {
        FileStatus status = read_file_status(paths, store, previous);
        if (is_idle) {
          status.spool = read_spool_status(store.get_path(), timeouts.node_report_retention);
        }
        return status;
      },
      [this](const std::optional<FileStatus>& status) {
        is_polling_files_ = false;
        if (status) apply_file_status(*status);
      },
      [previous = files_, initial = initial_files_](const FileStatus& status) {
        return status.config_file != previous.config_file || status.spooled_line_count > 0 ||
               status.spool || status.socket_inode != initial.socket_inode ||
               status.program_version != initial.program_version;
      });
}

void SamplerEventLoop::apply_file_status(const FileStatus& status) {
  const Instant now = context_.clock.get_time();
  const FileStatus previous = std::exchange(files_, status);
  const bool has_config_changed = status.config_file != previous.config_file;
  if (has_config_changed) {
    for (const auto& job : jobs_) job->set_config_file(status.config_file);
  }
  if (status.spooled_line_count > 0 && now >= next_ledger_replay_) {
    next_ledger_replay_ = now + context_.timeouts.ledger_retry;
    context_.launcher.launch_task({HelperTask::Kind::replay_ledger_spool});
  }
  if (status.spool && status.spool->has_expired_files) {
    context_.launcher.launch_task({HelperTask::Kind::remove_expired_files});
  }

  const bool has_lost_socket = status.socket_inode != initial_files_.socket_inode;
  if (has_lost_socket || (has_config_changed && !jobs_.empty())) prepare_migration();
  if (has_lost_socket) return;
  if (!status.program_version.empty() && status.program_version != initial_files_.program_version) {
    // An upgrade replaces several files, so the executable must be stable for one poll interval.
    if (status.program_version == previous.program_version) pending_exit_ = WorkerExitCode::upgrade;
  } else if (status.spool && !status.spool->has_pending_node_reports &&
             status.spooled_line_count == 0 &&
             now - last_busy_time_ >= context_.timeouts.idle_exit) {
    pending_exit_ = WorkerExitCode::idle;
  }
}

/// Sets `migration_target_` if the hooks no longer reach this sampler.
void SamplerEventLoop::prepare_migration() {
  const std::filesystem::path& current = context_.store.get_path();
  context_.monitor.get_thread_pool().submit_task(
      [current, target = jobs_.empty() ? current : jobs_.front()->get_config().state_dir,
       has_socket = files_.socket_inode == initial_files_.socket_inode] {
        return has_socket && is_same_directory(target, current)
                   ? std::nullopt
                   : std::optional(CheckpointStore(target));
      },
      [this](const std::optional<std::optional<CheckpointStore>>& target) {
        if (target) migration_target_ = *target;
      });
}

/// Saves the checkpoints in `target`, and has helpers register them with that directory's sampler.
bool SamplerEventLoop::migrate_jobs(const CheckpointStore& target) {
  const bool is_same_store = is_same_directory(target.get_path(), context_.store.get_path());
  save_final_checkpoints(true);
  std::erase_if(jobs_, is_job_released);
  try {
    for (const auto& job : jobs_) target.save_checkpoint(job->make_checkpoint(true));
  } catch (const Error& error) {
    context_.log_warning(fmt::format("sampler: moving jobs to {} failed: {}",
                                     target.get_path().native(), error.what()));
    return false;
  }
  const auto launch_migration = [&](const auto& job) {
    return context_.launcher.launch_task(
        {HelperTask::Kind::migrate_job, job->make_checkpoint(true), target.get_path()});
  };
  if (!std::ranges::all_of(jobs_, launch_migration)) return false;
  if (is_same_store) return true;
  for (const auto& job : jobs_) job->remove_checkpoint();
  context_.launcher.launch_task({HelperTask::Kind::replay_ledger_spool});
  if (files_.socket_inode == initial_files_.socket_inode) {
    remove_socket_and_pid_file(context_.store);
  }
  return true;
}

void SamplerEventLoop::save_final_checkpoints(bool is_complete) {
  for (const auto& job : jobs_) {
    try {
      if (is_job_released(job)) {
        job->remove_checkpoint();
        continue;
      }
      if (job->get_monitor()) {
        context_.monitor.sample_job(job->get_monitor(), context_.clock.get_time());
      }
      job->save_final_checkpoint(is_complete);
    } catch (const Error& error) {
      log_message(Severity::warning, error.what());
    }
  }
}

}  // namespace pbsmem
