// When a JobMonitor samples, and which of its samples read the processes.
#include <algorithm>
#include <utility>

#include "monitor/job_monitor.hpp"

namespace pbsmem {
namespace {

Clock::duration convert_to_clock_duration(Seconds time) {
  return std::chrono::duration_cast<Clock::duration>(time);
}

}  // namespace

Instant JobMonitor::get_due_time() const {
  if (processes_.is_pending_queue_full()) return Instant::min();
  // A new program needs its limit and its command line read, however steady the job has been.
  if (processes_.has_unread_changes() &&
      (needs_polling() ? has_single_program() : has_process_read_budget_)) {
    return std::min(due_, processes_read_at_ + convert_to_clock_duration(selector_.interval));
  }
  return due_;
}

void JobMonitor::request_sample() {
  due_ = Instant::min();
  is_process_read_requested_ = true;
}

void JobMonitor::shorten_interval() {
  const Seconds interval = std::min(selector_.interval, std::max<Seconds>(sample_cost_ * 10, 10ms));
  due_ = std::min(due_, sampled_at_ + convert_to_clock_duration(interval));
}

bool JobMonitor::has_single_program() const {
  const ProcessTotals& totals = processes_.get_totals();
  return context_.has_process_events && totals.process_count <= 2 &&
         !totals.has_membership_changed &&
         interval_controller_.get_typical_sample_cost() / selector_.interval <=
             context_.fair_polling_share;
}

double JobMonitor::get_polling_cpu_share() const {
  return needs_polling() ? interval_controller_.get_typical_sample_cost() / selector_.interval : 0;
}

/// A node's only job cannot change unless the node's totals do, which are far cheaper to read.
bool JobMonitor::can_skip_sample(Instant now) const {
  constexpr Seconds kMaxSkippedTime = 30s;
  const Seconds affordable_interval =
      interval_controller_.get_typical_sample_cost() / kPollingCpuShare;
  const Bytes tolerance = get_tolerance(sample_.total.get_resident_size().low) / 2;
  return context_.job_count == 1 && !cgroup_accountant_ && !selector_.allowance &&
         affordable_interval > kMaxSampleInterval &&
         now - sampled_at_ < std::min(affordable_interval, kMaxSkippedTime) &&
         !is_process_read_requested_ && !processes_.has_unread_changes() &&
         !scan_scheduler_.is_scan_pending() && now - planned_at_ < 1s &&
         std::ranges::all_of(
             node_usage_changes_,
             [tolerance](Bytes change) {
               return get_absolute_difference(change, 0_B) < tolerance;
             });
}

bool JobMonitor::is_process_read_due(Instant now) {
  // Shares of one core, for a job that changes and for all steady jobs.
  constexpr double kChangingShare = 0.002;
  constexpr double kSteadyShare = 0.0001;
  // An exit record has the virtual size and the high-water mark that no read saw.
  const Seconds max_read_interval = context_.has_process_events ? 5min : 1min;
  if (is_process_read_requested_ || processes_.is_pending_queue_full() || !has_seen_shell_ ||
      scan_scheduler_.is_scan_pending()) {
    return true;
  }
  const Seconds since_read = now - processes_read_at_;
  const Seconds node_cost = process_read_cost_.get_median() * context_.job_count;
  const Bytes rss = sample_.total.get_resident_size().low;
  const Bytes change =
      std::max(get_absolute_difference(rss, rss_at_process_read_),
               cgroup_accountant_ ? cgroup_accountant_->get_node_mapped_growth() : 0_B);
  if (processes_.has_unread_changes() || change > get_tolerance(rss)) {
    if (has_process_read_budget_) return true;
    if (since_read >= std::max(kMaxCgroupInterval, node_cost / kChangingShare)) return true;
  }
  return since_read >= std::min(node_cost / kSteadyShare, max_read_interval);
}

void JobMonitor::schedule_next_sample(Instant now, Seconds since_previous) {
  const Bytes rss = sample_.total.get_resident_size().low;
  if (get_absolute_difference(rss, rss_at_last_change_) > get_tolerance(rss) / 4) {
    last_change_ = now;
    rss_at_last_change_ = rss;
  }
  has_process_read_budget_ = !process_read_budget_.is_empty(now, context_.job_count);
  IntervalConstraints constraints{
      .configured = selector_.interval,
      .desired = compute_desired_interval(now, since_previous),
      .longest = needs_polling() ? kMaxSampleInterval : kMaxCgroupInterval,
      .cpu_share =
          needs_polling() ? context_.fair_polling_share : kCgroupCpuShare / context_.job_count,
      .job_count = context_.job_count,
      // Exit records cover a program that starts and ends within a longer interval.
      .short_growth_factor = context_.has_process_events ? 4.0 : 2.0};
  if (selector_.allowance || scan_scheduler_.is_scan_pending())
    constraints.longest = kMaxEnforcedInterval;
  Seconds interval = interval_controller_.compute_next_interval(now, sample_cost_, constraints);
  // A high-water mark keeps any peak, so a steady job's samples serve only its chart. Without a
  // cgroup, that holds for a shell and one program, whose forks and exit are reported.
  if ((!needs_polling() || has_single_program()) && has_seen_shell_ &&
      !scan_scheduler_.is_scan_pending()) {
    const Seconds steady_time = now - last_change_;
    const Seconds longest =
        std::min(constraints.longest, needs_polling() ? selector_.interval * 2 : Seconds::max());
    interval = std::max(interval, std::min({steady_time / 2, get_elapsed(now) / 8, longest}));
  }
  if (!has_seen_shell_ && selector_.shell_needs_limit)
    interval = std::min(interval, constraints.desired);
  due_ = now + convert_to_clock_duration(interval);
  if (interval >= selector_.interval) {
    // Jobs share wake-ups: a due time is a multiple of a power of two of the configured interval.
    Clock::duration grid = convert_to_clock_duration(selector_.interval);
    due_ += grid / 2;
    while (grid * 4 <= interval) grid *= 2;
    due_ -= due_.time_since_epoch() % grid;
  }
  planned_at_ = due_;
}

/// The interval that the job's activity requires, before the CPU budget applies.
Seconds JobMonitor::compute_desired_interval(Instant now, Seconds since_previous) {
  if (!has_seen_shell_ && selector_.starter && has_tracked_processes()) {
    // From its exec to the script's first line the shell takes 5 ms, and must be limited by then.
    if (!hook_exit_time_ && !context_.proc->has_process(selector_.hook)) hook_exit_time_ = now;
    if (selector_.shell_needs_limit && now - hook_exit_time_.value_or(now) < 10s) {
      return hook_exit_time_ ? 250us : 1ms;
    }
    return std::max<Seconds>(get_elapsed(now) / 8, 2ms);
  }
  // A cgroup's mark does not tell deleted tmpfs data from page cache, so a sample must see it.
  const Bytes shared = sample_.total[MemoryKind::shared].low;
  const bool has_shared_growth =
      shared > std::exchange(previous_shared_size_, shared) + get_tolerance(shared) / 4;
  if (!needs_polling()) return has_shared_growth ? selector_.interval : Seconds::max();
  const ProcessTotals& totals = processes_.get_totals();
  const bool has_events = context_.has_process_events;
  Seconds interval = Seconds::max();
  if (scan_scheduler_.is_scan_deferred() || (totals.has_membership_changed && !has_events)) {
    interval = 8ms;
  }
  // An exit record has one process's peak. Without one, or where several processes grow at once,
  // only samples can find the end of the growth.
  const Bytes tolerance = get_tolerance(sample_.total.get_resident_size().low);
  const bool has_one_large_process = totals.summed_rss - totals.largest_rss < tolerance;
  if (sample_.growth > tolerance / 64 && !(has_events && has_one_large_process)) {
    const Bytes below_peak = get_peaks().rss.value_or(0_B) - sample_.total.get_resident_size().high;
    const Seconds shortest = has_events ? std::max<Seconds>(sample_cost_ * 200, 5ms) : 2ms;
    const Seconds time_to_grow =
        since_previous * (std::max(tolerance, below_peak / 2) / sample_.growth);
    interval = std::min(interval, std::max(time_to_grow, shortest));
  }
  return interval;
}

}  // namespace pbsmem
