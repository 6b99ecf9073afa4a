#include "sampler/alerter.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "policy/alert.hpp"
#include "render/explanation.hpp"
#include "render/status_text.hpp"

namespace pbsmem {
namespace {

constexpr auto kAlertCheckInterval = 1s;
/// Until then, a refused process may still exit, which changes the notice.
constexpr auto kRefusalSettleTime = 3s;
constexpr std::size_t kMaxNoticeCount = 20;

/// Returns false if `key` was sent earlier, or the launch failed and is to be retried.
bool launch_task_once(const SamplerContext& context, MonitoredJob& job, std::string_view key,
                      HelperTask::Kind kind, const std::string& text) {
  if (std::ranges::contains(job.get_checkpoint().sent_alerts, key)) return false;
  HelperTask task{kind, job.get_checkpoint(), text};
  task.checkpoint.sent_alerts.emplace_back(key);
  if (!context.launcher.launch_task(task)) return false;
  job.record_sent_alert(std::string(key));
  return true;
}

void raise_alert(const SamplerContext& context, MonitoredJob& job, std::string_view kind,
                 const std::string& text) {
  if (launch_task_once(context, job, kind, HelperTask::Kind::alert_user, text)) {
    job.count_event(CounterFamily::alert, kind);
  }
}

bool has_terminal(const MonitoredJob& job) {
  return job.get_job().interactive && job.get_job().role == NodeRole::first &&
         job.get_config().report_to != ReportStream::none;
}

void check_refusals(const SamplerContext& context, MonitoredJob& job, Instant now) {
  if (job.get_checkpoint().planned_limits == ProcessLimits{}) return;
  const auto failures = job.get_monitor()->take_snapshot().measurement.allocation_failures;
  if (!failures) return;
  const Seconds elapsed = job.get_monitor()->get_elapsed(now);
  for (AllocationFailure failure : *failures) {
    const RefusalOutcome outcome = classify_refusal(failure, elapsed);
    const bool is_settled = failure.end || outcome != RefusalOutcome::survived ||
                            elapsed - failure.last_at >= kRefusalSettleTime;
    if (outcome == RefusalOutcome::routine || !is_settled) continue;
    if (has_terminal(job) && job.get_checkpoint().sent_alerts.size() < kMaxNoticeCount) {
      launch_task_once(context, job, fmt::format("refusal at {}", failure.at.count()),
                       HelperTask::Kind::notify_terminal, format_refusal_notice(failure, outcome));
    }
    const AlertMode mode = job.get_config().alert;
    const bool is_on_terminal = has_terminal(job) && mode == AlertMode::log;
    if (outcome == RefusalOutcome::stalled && mode != AlertMode::none && !is_on_terminal) {
      failure.command = failure.program;  // arguments must not reach mail or syslog
      raise_alert(context, job, kStalledAlert, format_refusal_notice(failure, outcome));
    }
  }
}

}  // namespace

Instant check_alerts(const SamplerContext& context, const MonitoredJobs& jobs, Instant now) {
  Instant next = Instant::max();
  for (const auto& job : jobs) {
    const bool has_alerts = job->get_config().alert != AlertMode::none;
    if (!job->is_job_measured() || (!has_alerts && !has_terminal(*job))) continue;
    if (now >= job->next_alert_check) {
      // Aligned, so that all jobs share one wake-up.
      job->next_alert_check = std::chrono::floor<std::chrono::seconds>(now) + kAlertCheckInterval;
      check_refusals(context, *job, now);
      const JobStatus status = job->make_status(now);
      const auto alert =
          select_limit_alert(status, job->get_walltime_limit(), job->get_checkpoint().sent_alerts);
      if (has_alerts && alert) {
        raise_alert(context, *job, alert->kind, format_limit_alert(status, alert->limit));
      }
    }
    next = std::min(next, job->next_alert_check);
  }
  return next;
}

}  // namespace pbsmem
