#include "sampler/helper_tasks.hpp"

#include <fmt/format.h>

#include <thread>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "codec/message.hpp"
#include "delivery/alert_delivery.hpp"
#include "delivery/job_logs.hpp"
#include "delivery/mail.hpp"
#include "delivery/report_files.hpp"
#include "kernel/own_cgroup.hpp"
#include "lifecycle/node_sink.hpp"
#include "lifecycle/sampler_client.hpp"
#include "render/explanation.hpp"
#include "sampler/isolation.hpp"
#include "scheduler/server.hpp"
#include "scheduler/site.hpp"
#include "store/ledger.hpp"

namespace pbsmem {
namespace {

/// An interactive job's terminal closes before the epilogue, so it is told now where the report is.
void notify_user(const Checkpoint& checkpoint, const Config& config, std::string text) {
  const UserTaskRunner user_tasks(checkpoint.job, config);
  if (checkpoint.job.interactive && config.report_to != ReportStream::none) {
    const std::string location = predict_report_location(user_tasks, Clock::now() + 1s);
    if (!location.empty()) {
      text += fmt::format(" When the job ends, its report is in {}", sanitize_ascii(location));
    }
  }
  JobLogs(user_tasks, checkpoint, std::nullopt).append_notice(text, Clock::now() + 5s);
}

void warn_user(const Checkpoint& checkpoint, const Config& config) {
  Record record = RecordBuilder(checkpoint, config).record;
  add_scheduler_context(record, checkpoint.job, config.state_dir, Clock::now() + 2s);
  const std::string explanation = explain_breach(record);
  notify_user(checkpoint, config, explanation);
  send_job_mail(checkpoint.job, config,
                make_breach_mail(record, format_mail_body(explanation, config)),
                Clock::now() + 10s);
}

/// Signals reach only this node's processes, so the server must end the job on its other nodes.
void delete_job_as_user(const Job& job) {
  switch_user(require_account(job.user), job.group);
  if (!delete_job(job, Clock::now() + 30s)) {
    throw Error(fmt::format("job {}: qdel failed, so it may continue on its other nodes", job.id));
  }
}

/// Retries, since the directory may be in the middle of a recursive removal.
void migrate_job(const Checkpoint& checkpoint, const std::filesystem::path& state_directory,
                 const std::filesystem::path& program) {
  constexpr int kMaxAttemptCount = 5;
  for (int attempt = 1;; ++attempt) {
    try {
      return register_job(
          checkpoint, CheckpointStore(state_directory), [&program] { return program; },
          Clock::now() + 10s);
    } catch (const Error&) {
      if (attempt == kMaxAttemptCount) throw;
    }
    std::this_thread::sleep_for(100ms * attempt);
  }
}

}  // namespace

std::string encode_helper_task(const HelperTask& task) {
  MessageEnvelope message{std::to_underlying(task.kind), task.checkpoint, task.argument};
  if (task.kind != HelperTask::Kind::migrate_job) message.checkpoint.snapshot.processes.clear();
  return encode_message(message);
}

HelperTask decode_helper_task(std::string_view bytes) {
  MessageEnvelope message = decode_message(bytes);
  return {static_cast<HelperTask::Kind>(message.kind), std::move(message.checkpoint), message.text};
}

void run_helper_task(const HelperTask& task, const CheckpointStore& store,
                     const SamplerPaths& paths, const SamplerTimeouts& timeouts) {
  drop_sampler_privileges();
  set_alarm(timeouts.helper);
  const Job& job = task.checkpoint.job;
  const ConfigFile config_file = ConfigFile::load_file(paths.config_file);
  Config config = config_file.resolve_config(job.node, job.queue, job.user);
  config.state_dir = store.get_path();
  using Kind = HelperTask::Kind;
  switch (task.kind) {
    case Kind::warn_user: return warn_user(task.checkpoint, config);
    case Kind::alert_user:
      apply_user_variables(config, job.variables);
      return deliver_alert(task.checkpoint, config, task.checkpoint.sent_alerts.back(),
                           task.argument);
    case Kind::notify_terminal: return notify_user(task.checkpoint, config, task.argument);
    case Kind::delete_job: return delete_job_as_user(job);
    case Kind::finalize_orphan:
      if (!task.checkpoint.job_cgroup.empty()) remove_own_cgroup(task.checkpoint.job_cgroup);
      return finalize_node_job(task.checkpoint, config, std::nullopt, store, Clock::now());
    case Kind::remove_expired_files:
      return remove_expired_spool_files(store.get_path(), timeouts.node_report_retention);
    case Kind::migrate_job: return migrate_job(task.checkpoint, task.argument, paths.program);
    case Kind::replay_ledger_spool:
      for (const std::string& text : replay_ledger_spool(store.get_path(), config_file)) {
        log_message(Severity::info, text);
      }
  }
}

}  // namespace pbsmem
