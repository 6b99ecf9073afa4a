#include "monitor/job_monitor.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {
namespace {

/// A shorter delay is a late sample, not a gap.
constexpr auto kMinGapDuration = 2s;

ProcessObservation observe_process(const ProcessEntry& entry) {
  const TrackedProcess& process = entry.process;
  const ProcStat& stat = process.get_stat();
  return {.id = stat.id,
          .parent = entry.fork.parent,
          .name = stat.name,
          .never_execed = stat.never_execed,
          .is_new_program = entry.is_new_program || process.get_delta().has_execed,
          .thread_count = stat.threads,
          .forked_at = entry.fork.forked_at,
          .rss = process.get_sizes().rss,
          .vmem = process.get_sizes().vmem,
          .peak_rss = process.get_peak_rss(),
          .peak_vmem = process.get_peak_vmem()};
}

ProcessObservation observe_process(const ShortLivedProcess& process) {
  const ExitEvent& record = process.record;
  return {.id = {record.pid, 0},
          .parent = process.fork.parent,
          .name = record.name,
          .never_execed = record.never_execed,
          .is_new_program = true,
          .thread_count = 1,
          .forked_at = process.fork.forked_at,
          .peak_rss = record.peak_rss,
          .peak_vmem = record.peak_vmem};
}

}  // namespace

JobMonitor::JobMonitor(MonitorContext& context, JobProcessSelector selector, Instant start,
                       Instant now, const MeasurementSnapshot& resumed)
    : context_(context),
      selector_(std::move(selector)),
      processes_(*context.proc, context.pid_owners, selector_, resumed.measurement.limits),
      process_accountant_(context.proc->get_features(), context.has_process_events,
                          selector_.reaper),
      peak_tracker_(resumed.measurement, resumed.elapsed),
      start_(start),
      sampled_at_(now),
      planned_at_(now),
      last_change_(now),
      outputs_(resumed.outputs),
      attributed_task_count_(resumed.attributed_task_count),
      write_tracker_(*context.proc, context.has_process_events) {
  peak_tracker_.get_partial_measurement().process_events = context.has_process_events;
  if (get_elapsed(now) - resumed.elapsed > (resumed.complete ? kMinGapDuration : 0s)) {
    peak_tracker_.add_gap({resumed.elapsed, get_elapsed(now)});
  }
  const auto add_if_present = [this](ProcessId process) {
    const auto stat = context_.proc->read_stat(process.pid);
    if (stat && stat->id == process) add_process(process.pid, stat->parent, std::nullopt);
  };
  for (const NamedProcess& process : resumed.processes) {
    peak_tracker_.get_program_stats().decrement_process_count(process.name);
    add_if_present(process.id);
  }
  if (selector_.starter) add_if_present(*selector_.starter);
  if (!selector_.own_cgroup.empty()) open_cgroup(selector_.own_cgroup);
}

MemoryAccountant& JobMonitor::get_accountant() {
  if (cgroup_accountant_) return *cgroup_accountant_;
  return process_accountant_;
}

void JobMonitor::open_cgroup(const std::filesystem::path& directory) {
  auto cgroup = MemoryCgroup::open_directory(directory, directory == selector_.own_cgroup);
  const auto usage = cgroup ? cgroup->read_usage() : std::nullopt;
  if (!cgroup || !usage) return;
  cgroup_accountant_.emplace(*std::move(cgroup), *usage, process_accountant_, sample_.upper_bound);
  peak_tracker_.get_partial_measurement().accounting = Accounting::cgroup;
}

bool JobMonitor::take_sample(Instant now, bool is_full, const std::function<void()>& drain_events) {
  if (!is_full && can_skip_sample(now)) {
    due_ = planned_at_ = now + std::chrono::duration_cast<Clock::duration>(kMaxSampleInterval);
    return false;
  }
  node_usage_changes_ = {};
  const Seconds elapsed = get_elapsed(now);
  // A cgroup's mark covers an interval of any length.
  if (now - planned_at_ > kMinGapDuration && needs_polling()) {
    peak_tracker_.add_gap({get_elapsed(sampled_at_), elapsed});
  }
  const Seconds since_previous = now - std::exchange(sampled_at_, now);
  const auto start_cpu_time = context_.read_cpu_time();
  MemoryAccountant& accountant = get_accountant();
  const bool is_read_required = accountant.start_sample();
  const bool reads_processes = is_read_required || is_full || is_process_read_due(now);

  bool has_exit = false;
  if (reads_processes) {
    const bool awaits_exit_record =
        processes_.read_processes(is_full, process_accountant_.get_spike_tolerance(),
                                  [this](pid_t pid, const ProcessEntry& entry) {
                                    return process_accountant_.needs_fault_count(pid, entry);
                                  });
    if (awaits_exit_record) drain_events();
    processes_.finish_process_read();
    const MemoryBounds previous_total =
        std::exchange(sample_, accountant.finish_sample(&processes_)).total;
    if (!is_cgroup_complete()) update_possible_tmpfs_peak(previous_total, since_previous);
    has_exit = publish_process_changes(elapsed);
    processes_.remove_exited_processes();
    if (!context_.has_process_events) processes_.read_parents();
  } else {
    sample_ = accountant.finish_sample(nullptr);
  }
  peak_tracker_.add_sample(elapsed, sample_, processes_.get_totals());
  for (const auto& observer : observers_) observer->handle_sample_end(elapsed);
  const Seconds cost = context_.read_cpu_time() - start_cpu_time;

  // An optional read has its own budget, and does not slow the cgroup's samples.
  if (is_read_required || !reads_processes) sample_cost_ = cost;
  if (reads_processes) {
    is_process_read_requested_ = false;
    processes_read_at_ = now;
    rss_at_process_read_ = sample_.total.get_resident_size().low;
    process_read_cost_.add_cost(cost);
    if (!is_read_required) process_read_budget_.consume_tokens(cost);
    has_seen_shell_ |= processes_.get_totals().process_count > 0 || has_exit;
    update_smaps_scan(now);
    check_new_cgroup_members();
  }
  find_new_output_files(now);
  schedule_next_sample(now, since_previous);
  return has_exit;
}

/// Passes each changed process to the statistics and observers. Returns whether any exited.
bool JobMonitor::publish_process_changes(Seconds elapsed) {
  constexpr std::size_t kMaxRecentExitCount = 64;
  constexpr std::size_t kMaxPendingOutputPids = 8;
  bool has_exit = false;
  const auto publish_exit = [&](const ProcessObservation& process,
                                const std::optional<ExitEvent>& record) {
    has_exit = true;
    peak_tracker_.get_program_stats().increment_process_count(
        process.name, record.transform([](const ExitEvent& event) { return event.wait_status; }));
    recently_exited_.push_back({process.id, process.name});
    for (const auto& observer : observers_) observer->handle_process_exit(process, record, elapsed);
  };
  // All exits of this sample stay until the OOM log has been matched against them.
  while (recently_exited_.size() > kMaxRecentExitCount) recently_exited_.pop_front();
  for (const ShortLivedProcess& process : processes_.get_short_lived_processes()) {
    const ExitEvent& record = process.record;
    peak_tracker_.record_process_sizes(record.name, record.peak_rss, record.peak_vmem,
                                       std::nullopt);
    publish_exit(observe_process(process), record);
  }
  for (const auto& [pid, entry] : processes_.get_entries()) {
    const TrackedProcess& process = entry.process;
    if (!process.get_delta().was_read || !(entry.is_present() || entry.was_present)) continue;
    peak_tracker_.record_process_sizes(
        process.get_stat().name, process.get_peak_rss() + process.get_usage()[MemoryKind::huge],
        process.get_peak_vmem(),
        entry.is_present() ? std::optional(process.get_sizes().data) : std::nullopt);
    if (entry.is_present()) {
      for (const auto& observer : observers_) {
        observer->handle_process_sample(observe_process(entry), elapsed);
      }
    } else if (entry.is_counted) {
      publish_exit(observe_process(entry), entry.exit_record);
    }
    if (entry.is_new_program && pending_output_pids_.size() < kMaxPendingOutputPids) {
      pending_output_pids_.push_back(pid);
    }
  }
  return has_exit;
}

void JobMonitor::update_possible_tmpfs_peak(const MemoryBounds& previous_total, Seconds interval) {
  // File times lag the clock by up to a timer tick.
  constexpr auto kFileTimeLag = 20ms;
  const Bytes previous_rss = previous_total.get_resident_size().low;
  const Bytes written = write_tracker_.finish_interval(processes_, get_tolerance(previous_rss) * 2);
  // What it wrote and then mapped is in the sample already.
  const Bytes newly_mapped = get_memory_increase(previous_total[MemoryKind::shared].low,
                                                 sample_.total[MemoryKind::shared].low);
  const Bytes rss =
      written + std::max(previous_rss, sample_.total.get_resident_size().low - newly_mapped);
  const Bytes peak = std::max(get_peaks().rss.value_or(0_B), sample_.peak_rss);
  if (rss <= peak + get_tolerance(peak) * 2) return;
  if (!possible_tmpfs_peak_) {
    possible_tmpfs_peak_.emplace(rss, std::chrono::system_clock::now() - kFileTimeLag -
                                          std::chrono::duration_cast<Clock::duration>(interval));
  }
  possible_tmpfs_peak_->rss = std::max(possible_tmpfs_peak_->rss, rss);
  max_unchecked_tmpfs_peak_ = std::max(max_unchecked_tmpfs_peak_, rss);
}

void JobMonitor::update_smaps_scan(Instant now) {
  const ProcessInterval& interval = process_accountant_.get_last_interval();
  if (interval.scan_raised_lower_bound) {
    last_scan_start_ = std::max(last_scan_start_, std::exchange(running_scan_start_, std::nullopt));
    scan_scheduler_.record_scan(now, scan_cost_, *interval.scan_raised_lower_bound);
  }
  if (interval.has_large_fork) scan_scheduler_.reset_backoff();
  if (scan_scheduler_.should_start_scan(
          now, get_accountant().get_scan_uncertainty(get_peaks(), selector_.allowance),
          running_scan_start_.has_value())) {
    submit_smaps_scan();
  }
}

void JobMonitor::start_smaps_scan() {
  if (is_cgroup_complete()) {
    last_scan_start_ = sampled_at_;
  } else if (!running_scan_start_) {
    submit_smaps_scan();
  }
}

void JobMonitor::submit_smaps_scan() {
  running_scan_start_ = sampled_at_;
  const bool may_have_swap =
      process_accountant_.get_scan_uncertainty({}, {}).possibly_swapped > 0_B ||
      sample_.total[MemoryKind::swapped].low > 0_B;
  const Bytes max_error =
      may_have_swap ? 0_B : get_tolerance(sample_.total.get_unreclaimable_size().low) / 2;
  context_.pool.submit_task(
      [proc = context_.proc, targets = process_accountant_.begin_scan(processes_), max_error] {
        return scan_smaps(*proc, targets, max_error);
      },
      [weak_self = weak_from_this()](std::optional<SmapsScan> scan) {
        const auto self = weak_self.lock();
        if (!self) return;
        if (!scan) return self->running_scan_start_.reset();
        self->scan_cost_ = scan->cost;
        self->process_accountant_.submit_scan(*std::move(scan));
        self->request_sample();
      });
}

void JobMonitor::find_new_output_files(Instant now) {
  if (pending_output_pids_.empty() || is_finding_outputs_ ||
      output_search_budget_.is_empty(now, context_.job_count)) {
    return;
  }
  is_finding_outputs_ = true;
  output_search_budget_.consume_tokens(50us * pending_output_pids_.size());
  context_.pool.submit_task(
      [proc = context_.proc, pids = std::exchange(pending_output_pids_, {}), known = outputs_] {
        return find_output_files(*proc, pids, known);
      },
      [weak_self = weak_from_this()](const std::optional<std::vector<OutputFile>>& files) {
        const auto self = weak_self.lock();
        if (!self) return;
        self->is_finding_outputs_ = false;
        if (files) self->outputs_ = *files;
      });
}

void JobMonitor::check_new_cgroup_members() {
  if (is_checking_cgroups_ || selector_.job_id.empty()) return;
  std::vector<ProcessId> unchecked;
  for (const auto& [pid, entry] : processes_.get_entries()) {
    if (entry.is_counted && !entry.fork.is_cgroup_checked) {
      unchecked.push_back(entry.process.get_stat().id);
    }
  }
  if (unchecked.empty()) return;
  is_checking_cgroups_ = true;
  // Once the job has the scheduler's cgroup, ours is no longer read.
  const bool is_own = cgroup_accountant_ &&
                      cgroup_accountant_->get_cgroup().get_directory() == selector_.own_cgroup;
  context_.pool.submit_task(
      [proc = context_.proc, unchecked, job_id = selector_.job_id,
       attach_process = is_own ? selector_.attach_process : nullptr] {
        return check_cgroup_membership(*proc, unchecked, job_id, attach_process);
      },
      [weak_self = weak_from_this()](const std::optional<CgroupCheckResult>& result) {
        const auto self = weak_self.lock();
        if (!self) return;
        self->is_checking_cgroups_ = false;
        if (result) self->apply_cgroup_check(*result);
      });
}

void JobMonitor::apply_cgroup_check(const CgroupCheckResult& result) {
  for (const pid_t pid : result.checked_pids) processes_.mark_cgroup_checked(pid);
  has_external_process_ |= result.has_external_process;
  for (const std::filesystem::path& directory : result.job_cgroups) {
    const bool has_schedulers_cgroup =
        cgroup_accountant_ &&
        cgroup_accountant_->get_cgroup().get_directory() != selector_.own_cgroup;
    if (directory != selector_.own_cgroup && !has_schedulers_cgroup) open_cgroup(directory);
  }
  if (!cgroup_accountant_) return;
  if (has_external_process_) cgroup_accountant_->record_external_process();
  for (const auto& [pid, uncharged] : result.attached) {
    cgroup_accountant_->record_attached_process(pid, uncharged);
  }
  // Their children from before the check are still to be found.
  request_sample();
}

void JobMonitor::record_node_memory(const MemInfo& previous, const MemInfo& current) {
  const Bytes swapped = get_memory_increase(previous.swap_used, current.swap_used);
  process_accountant_.record_node_swap_increase(swapped);
  if (current.anonymous) process_accountant_.record_node_anonymous_size(*current.anonymous);
  if (cgroup_accountant_) cgroup_accountant_->record_node_mapped_size(current.mapped);
  auto& [anonymous_change, shared_change, mapped_change] = node_usage_changes_;
  anonymous_change += current.anonymous.value_or(0_B) - previous.anonymous.value_or(0_B);
  shared_change += current.shared - previous.shared;
  mapped_change += current.mapped - previous.mapped;
  // A cgroup's usage shows neither of these.
  is_process_read_requested_ |=
      swapped > 0_B || current.free_huge_page_count != previous.free_huge_page_count;
  auto& least_available = peak_tracker_.get_partial_measurement().least_available;
  least_available = std::min(least_available.value_or(current.available), current.available);
}

void JobMonitor::record_lost_events() {
  if (needs_polling()) peak_tracker_.mark_as_lower_bound();
  is_process_read_requested_ = true;
}

void JobMonitor::match_oom_victim(const OomLogEntry& victim) {
  // The log has the pids of the initial namespace, so the name must match too.
  const auto is_victim = [&victim](const NamedProcess& process) {
    return process.id.pid == victim.pid && process.name == victim.name;
  };
  auto& evidence = peak_tracker_.get_partial_measurement().oom_kill;
  if (evidence && !evidence->program.empty()) return;
  const ProcessEntry* entry = processes_.find_entry(victim.pid);
  if (std::ranges::any_of(recently_exited_, is_victim) ||
      (entry != nullptr && entry->is_counted && entry->process.get_stat().name == victim.name)) {
    evidence = {std::string(victim.name.get_text()), victim.by_cgroup};
    read_cgroup_oom_state();
  }
}

void JobMonitor::read_cgroup_oom_state() {
  if (!cgroup_accountant_) return;
  const MemoryCgroup& cgroup = cgroup_accountant_->get_cgroup();
  const auto kill = cgroup.read_oom_kill();
  auto& evidence = peak_tracker_.get_partial_measurement().oom_kill;
  if (kill && !evidence) evidence = OomKill{};
  if (!evidence) return;
  evidence->by_cgroup |= kill && kill->at_own_limit;
  if (evidence->by_cgroup) evidence->cgroup_limit = cgroup.read_limit();
}

JobUsage JobMonitor::get_usage() const {
  const ProcessTotals& totals = processes_.get_totals();
  return {.rss = sample_.total.get_resident_size().low,
          .unreclaimable = sample_.total.get_unreclaimable_size().low,
          .swap = sample_.total[MemoryKind::swapped].low,
          .recent_growth = sample_.growth,
          .largest_vmem = totals.largest_vmem,
          .largest_data = totals.largest_data,
          .process_count = totals.process_count,
          .largest_process = totals.largest_process,
          .largest_rss = totals.largest_rss,
          .limits = processes_.get_limits()};
}

MeasurementSnapshot JobMonitor::take_snapshot() const {
  std::vector<NamedProcess> processes = list_processes();
  Measurement measurement = peak_tracker_.build_measurement(processes);
  measurement.limits = processes_.get_limits();
  for (const auto& observer : observers_) observer->fill_measurement(measurement);
  return {.measurement = std::move(measurement),
          .elapsed = get_elapsed(sampled_at_),
          .processes = std::move(processes),
          .outputs = outputs_,
          .attributed_task_count = attributed_task_count_};
}

}  // namespace pbsmem
