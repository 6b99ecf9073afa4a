#include "monitor/tmpfs_monitor.hpp"

#include <unistd.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace pbsmem {
namespace {

struct TmpfsScan {
  std::optional<std::vector<TmpfsUsage>> usage_by_job;
  Clock::duration cost{};
};

struct SurveyedJob {
  std::weak_ptr<JobMonitor> monitor;
  std::optional<PossibleTmpfsPeak> possible_peak;
};

}  // namespace

bool TmpfsMonitor::is_scan_stale() const {
  return has_shared_size_changed() || std::ranges::any_of(jobs_, [](const auto& job) {
           return job->possible_tmpfs_peak_.has_value();
         });
}

bool TmpfsMonitor::has_shared_size_changed() const {
  return get_absolute_difference(node_shared_size_, surveyed_shared_size_.value_or(
                                                        node_shared_size_)) > kNegligibleChange;
}

void TmpfsMonitor::record_node_shared_size(Instant now, Bytes size) {
  node_shared_size_ = size;
  if (!surveyed_shared_size_) surveyed_shared_size_ = size;
  for (const auto& job : jobs_) {
    job->min_node_shared_size_ = std::min(job->min_node_shared_size_.value_or(size), size);
  }
  // An increase may be brief, so it gets a larger share of a core.
  const Clock::duration pause =
      std::clamp<Clock::duration>(size > *surveyed_shared_size_ + kNegligibleChange ? 50ms : 2s,
                                  survey_cost_ * 4, survey_cost_ * 100);
  // A job's writes can be checked at any later time, and most go to pipes.
  if (now >= survey_start_ + (has_shared_size_changed() ? pause : survey_cost_ * 1000)) {
    start_tmpfs_scan(now);
  }
}

void TmpfsMonitor::start_tmpfs_scan(Instant now) {
  if (is_survey_running_ || !is_scan_stale()) return;
  std::vector<TmpfsQuery> queries;
  std::vector<SurveyedJob> surveyed_jobs;
  for (const auto& job : jobs_) {
    const auto possible_peak = std::exchange(job->possible_tmpfs_peak_, std::nullopt);
    if (job->is_cgroup_complete() && !possible_peak) continue;
    const JobProcessSelector& selector = job->selector_;
    if (!selector.uid && !selector.reaper) continue;
    const auto age = std::chrono::ceil<std::chrono::seconds>(job->get_elapsed(now));
    TmpfsQuery& query =
        queries.emplace_back(selector.uid.value_or(getuid()), get_wall_time() - age);
    for (const NamedProcess& process : job->list_processes()) query.pids.push_back(process.id.pid);
    surveyed_jobs.emplace_back(job, possible_peak);
  }
  if (queries.empty()) {
    surveyed_shared_size_ = node_shared_size_;
    return;
  }
  is_survey_running_ = true;
  context_.pool.submit_task(
      [proc = context_.proc, queries] {
        const auto start_cpu_time = get_thread_cpu_time();
        const auto read_proc_file = [&proc](const char* name) {
          return try_read_file(proc->get_path(name), 16_MiB).value_or("");
        };
        auto usages = measure_tmpfs_usage(*proc, read_proc_file("self/mounts"),
                                          read_proc_file("sysvipc/shm"), queries);
        return TmpfsScan{std::move(usages), get_thread_cpu_time() - start_cpu_time};
      },
      [this, surveyed_jobs, now, shared_size = node_shared_size_](std::optional<TmpfsScan> result) {
        const TmpfsScan survey = std::move(result).value_or(TmpfsScan{});
        is_survey_running_ = false;
        surveyed_shared_size_ = shared_size;
        survey_start_ = now;
        survey_cost_ = survey.cost;
        for (const auto& [index, surveyed] : std::views::enumerate(surveyed_jobs)) {
          const auto job = surveyed.monitor.lock();
          if (!job) continue;
          const auto usage =
              survey.usage_by_job.transform([index](const auto& usages) { return usages[index]; });
          record_unmeasured_tmpfs(*job, usage ? std::optional(usage->size) : std::nullopt,
                                  std::max(shared_size, node_shared_size_));
          if (!job->possible_tmpfs_peak_) job->max_unchecked_tmpfs_peak_ = 0_B;
          const auto& peak = surveyed.possible_peak;
          if (peak && (!usage || usage->last_change_time >= peak->since)) {
            job->peak_tracker_.record_unmeasured_peak(peak->rss);
          }
        }
      });
}

/// Without `tmpfs_size`, all of the node's increase may be the job's.
void TmpfsMonitor::record_unmeasured_tmpfs(JobMonitor& job, std::optional<Bytes> tmpfs_size,
                                           Bytes node_shared_size) {
  const Bytes node_increase =
      get_memory_increase(job.min_node_shared_size_.value_or(node_shared_size), node_shared_size);
  const Bytes size = tmpfs_size.value_or(node_increase);
  // The files may be what the job maps; they are additional only if the node's total allows it.
  const Bytes mapped = job.sample_.total[MemoryKind::shared].low;
  job.peak_tracker_.record_unmeasured_memory(
      std::min(size, get_memory_increase(mapped, std::max(size, node_increase))));
}

void TmpfsMonitor::finish_job(JobMonitor& job, Instant now) {
  constexpr auto kSurveyTimeout = 500ms;
  if (job.is_cgroup_complete() && job.max_unchecked_tmpfs_peak_ == 0_B) return;
  const Deadline deadline = Clock::now() + kSurveyTimeout;
  for (start_tmpfs_scan(now); is_survey_running_; start_tmpfs_scan(now)) {
    std::vector<pollfd> fds{{context_.pool.get_completion_fd(), POLLIN, 0}};
    poll_until(fds, std::min(deadline, context_.pool.add_thread_if_stalled()));
    context_.pool.run_completions();
    if (is_survey_running_ && Clock::now() >= deadline) {
      job.peak_tracker_.record_unmeasured_peak(job.max_unchecked_tmpfs_peak_);
      const Bytes surveyed = surveyed_shared_size_.value_or(node_shared_size_);
      return record_unmeasured_tmpfs(job, get_memory_increase(surveyed, node_shared_size_),
                                     node_shared_size_);
    }
  }
}

}  // namespace pbsmem
