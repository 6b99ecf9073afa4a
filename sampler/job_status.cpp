// The parts of MonitoredJob that serve queries, alerts and metrics.
#include <cmath>

#include "lifecycle/record_builder.hpp"
#include "policy/alert.hpp"
#include "sampler/monitored_job.hpp"

namespace pbsmem {
namespace {

UsagePoint make_usage_point(const JobUsage& usage, Seconds elapsed) {
  return {elapsed, usage.rss, usage.unreclaimable, usage.largest_vmem, usage.largest_data};
}

}  // namespace

bool MonitoredJob::is_job_visible_to_user(uid_t uid) const {
  return is_job_measured() && (uid == 0 || monitor_->get_selector().uid == uid);
}

void MonitoredJob::record_usage_if_due(Instant now) {
  if (!monitor_ || !history_.is_point_due(monitor_->get_elapsed(now))) return;
  const JobUsage usage = monitor_->get_usage();
  if (usage.process_count == 0 && !monitor_->get_peaks().rss) return;
  history_.add_point(make_usage_point(usage, monitor_->get_elapsed(now)));
}

JobStatus MonitoredJob::make_status(Instant now) const {
  const Job& job = checkpoint_.job;
  JobStatus status{job.id,   job.name,
                   job.user, job.queue,
                   job.node, std::chrono::floor<std::chrono::seconds>(monitor_->get_elapsed(now))};
  status.peak_rss = monitor_->get_peaks().rss;
  if (!status.peak_rss) return status;
  const JobUsage usage = monitor_->get_usage();
  status.peak_is_lower_bound = monitor_->is_peak_lower_bound();
  status.rss = usage.rss;
  status.swap = usage.swap;
  if (usage.largest_process) status.command = usage.largest_process->name.get_text();
  if (const auto trend = history_.estimate_trend(&UsagePoint::rss)) {
    status.growth_per_second = std::round(trend->bytes_per_second) + 0.0;  // never -0
  }
  JobLimits limits{usage.limits == ProcessLimits{} ? checkpoint_.planned_limits : usage.limits,
                   compute_request_share(job)};
  // An audit is not disclosed to the user.
  if (allowance_ && config_.policy != PolicyMode::audit) limits.allowance = allowance_->size;
  set_limit_usage(status, limits, make_usage_point(usage, status.elapsed), history_);
  return status;
}

Record MonitoredJob::make_running_record(Instant now) const {
  Record record = RecordBuilder(make_checkpoint(), config_).record;
  record.start_time = checkpoint_.start_time;
  record.walltime = std::chrono::round<std::chrono::milliseconds>(monitor_->get_elapsed(now));
  return record;
}

void MonitoredJob::record_sent_alert(std::string key) {
  checkpoint_.sent_alerts.push_back(std::move(key));
  is_dirty_ = true;
}

void MonitoredJob::count_event(CounterFamily family, std::string_view label) const {
  if (config_.metrics_file.empty()) return;
  context_.monitor.get_thread_pool().submit_task(
      [directory = context_.store.get_path(), family, text = std::string(label)] {
        increment_counter(directory, family, text, Clock::now() + 10s);
        return true;
      },
      [](std::optional<bool>) {});
}

std::vector<JobStatus> list_job_statuses(const MonitoredJobs& jobs, uid_t uid, Instant now) {
  std::vector<JobStatus> statuses;
  statuses.reserve(jobs.size());
  for (const auto& job : jobs) {
    if (job->is_job_visible_to_user(uid)) statuses.push_back(job->make_status(now));
  }
  return statuses;
}

}  // namespace pbsmem
