#include "monitor/process_accountant.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace pbsmem {
namespace {

Bytes get_rss(const MemoryUsage& usage) {
  return usage.get_resident_size() - usage[MemoryKind::huge];
}
Bytes get_mapped_size(const MemoryUsage& usage) {
  return usage[MemoryKind::file] + usage[MemoryKind::shared];
}

}  // namespace

SpikeTolerance ProcessAccountant::get_spike_tolerance() const {
  const Bytes tolerance = get_tolerance(sample_.total.get_resident_size().low) / 2;
  return {tolerance, tolerance / std::max(1, totals_.process_count)};
}

bool ProcessAccountant::needs_fault_count(pid_t pid, const ProcessEntry& entry) const {
  // Without exit records, a short-lived child appears only in its parent's fault count.
  constexpr int kSmallProcessCount = 32;
  if (!has_exit_records_ &&
      (totals_.process_count <= kSmallProcessCount || entry.process.get_stat().reaped_faults > 0)) {
    return true;
  }
  const auto account = accounts_.find(pid);
  return account != accounts_.end() &&
         account->second.sharing.inherited - account->second.sharing.copied >
             get_spike_tolerance().per_process;
}

MemorySample ProcessAccountant::finish_sample(ProcessSet* processes) {
  const MemoryBounds previous_total = sample_.total;
  previous_growth_ = interval_.delta.gained;
  interval_ = {};
  sample_.is_upper_bound_complete = has_exit_records_;
  totals_ = processes->get_totals();

  parents_of_exited_.clear();
  std::vector<ChangedProcess> changed;
  for (const auto& [pid, entry] : processes->get_entries()) {
    const bool has_exited = entry.process.has_exited();
    if (entry.process.get_delta().was_read &&
        (entry.is_counted || entry.was_present || has_exited)) {
      changed.push_back({pid, &entry});
    }
    if (!has_exited || !entry.was_present) continue;
    // An exit record is the main thread's, so it is premature if another thread ran on.
    sample_.is_upper_bound_complete &= entry.exit_record && entry.process.get_thread_id() == pid;
    if (!has_exit_records_) parents_of_exited_.push_back(entry.process.get_stat().parent);
  }
  std::ranges::sort(parents_of_exited_);
  for (const ShortLivedProcess& process : processes->get_short_lived_processes()) {
    account_short_lived_process(*processes, process);
  }
  find_inherited_memory(*processes, changed);
  for (const ChangedProcess& process : changed) account_changed_process(*processes, process);

  RssDelta& delta = interval_.delta = finalize_footprint(*processes);
  const Bytes previously_refuted = std::exchange(refuted_copies_, get_false_positive_cow_size());
  delta.gained =
      std::max(0_B, delta.gained - get_memory_increase(previously_refuted, refuted_copies_));
  interval_.unrefuted = get_memory_increase(refuted_copies_, previously_refuted);
  const TransientPeakBounds& transient = interval_.transient =
      transient_estimator_.finish_interval(previous_total, delta);
  // A parent's count includes a child's faults once it has reaped it, possibly a sample later.
  if (!has_exit_records_) {
    unrecorded_fault_count_ += processes->read_unseen_reaped_faults();
    interval_.unrecorded =
        std::max(interval_.unrecorded, get_page_size() * unrecorded_fault_count_);
  }
  unrecorded_fault_count_ = std::min<std::int64_t>(unrecorded_fault_count_, 0);

  sample_.total = compute_total();
  const ByteBounds previous = previous_total.get_resident_size();
  upper_bound_.add_interval(std::max(sample_.total.get_resident_size().high,
                                     previous.high + delta.gained + transient.high) +
                                totals_.summed_rss_error,
                            delta.released,
                            std::max(0_B, transient.high) + totals_.summed_rss_error);
  if (submitted_scan_) apply_scan(*processes, *std::exchange(submitted_scan_, std::nullopt));

  const Bytes rss = sample_.total.get_resident_size().low;
  const auto add_transient = [](Bytes base, Bytes size) { return size == 0_B ? 0_B : base + size; };
  sample_.peak_rss = std::max(rss, add_transient(previous.low, transient.low));
  sample_.peak_unreclaimable = std::max(
      sample_.total.get_unreclaimable_size().low,
      add_transient(previous_total.get_unreclaimable_size().low, transient.unreclaimable_low));
  sample_.growth = delta.gained;
  sample_.upper_bound = upper_bound_.get_bound();
  sample_.unrecorded_peak = std::max(previous.low, rss) + interval_.unrecorded;
  sample_.page_tables = totals_.summed_page_tables;
  sample_.are_kinds_known = unclassified_ + unclassified_in_scan_ < get_tolerance(rss);
  return sample_;
}

RssDelta ProcessAccountant::finalize_footprint(const ProcessSet& processes) {
  std::erase_if(accounts_, [&](const auto& account) {
    const ProcessEntry* entry = processes.find_entry(account.first);
    return entry == nullptr || !entry->is_present();
  });
  for (const auto& [pid, account] : accounts_) footprint_.accumulate_process(account.sharing);
  return footprint_.finish_sample();
}

/// Bounds what each new fork shares with its relatives, before any of their accounts changes.
void ProcessAccountant::find_inherited_memory(const ProcessSet& processes,
                                              std::vector<ChangedProcess>& changed) {
  const auto record_fork = [this](pid_t pid, const TrackedProcess& process) {
    ProcessAccount& account = accounts_[pid];
    account.sharing.record_fork(std::max(process.get_usage()[MemoryKind::anonymous],
                                         account.sharing.usage[MemoryKind::anonymous]));
    account.has_forked_since_scan = true;
  };
  std::set<std::uint64_t> orphan_stacks;
  for (auto& [pid, entry, inherited] : changed) {
    const ProcStat& stat = entry->process.get_stat();
    if (entry->was_present || entry->process.has_exited() || !stat.never_execed) continue;
    const Bytes anonymous = entry->process.get_usage()[MemoryKind::anonymous];
    const ProcessEntry* parent = processes.find_entry(entry->fork.parent);
    if (parent == nullptr || parent->process.has_exited() ||
        parent->process.get_stat().stack_start != stat.stack_start) {
      // All forks of one program image have its stack address.
      orphan_stacks.insert(stat.stack_start);
      inherited.high = anonymous;
      continue;
    }
    record_fork(entry->fork.parent, parent->process);
    inherited.high = std::min(anonymous, parent->process.get_peak_rss());
    inherited.low =
        std::clamp(anonymous - get_page_size() * stat.faults, 0_B,
                   std::min(inherited.high, parent->process.get_usage()[MemoryKind::anonymous]));
  }
  if (orphan_stacks.empty()) return;
  for (const auto& [pid, entry] : processes.get_entries()) {
    if (orphan_stacks.contains(entry.process.get_stat().stack_start))
      record_fork(pid, entry.process);
  }
}

/// A fork's high-water mark starts at its parent's RSS.
Bytes ProcessAccountant::get_ancestor_rss(const ProcessSet& processes, const ForkInfo& fork) const {
  std::optional<Bytes> rss;
  for (const pid_t pid : {fork.parent, fork.sampled_ancestor}) {
    const ProcessEntry* entry = processes.find_entry(pid);
    if (entry == nullptr) continue;
    const auto account = accounts_.find(pid);
    rss = std::max(
        {rss.value_or(0_B), entry->process.get_delta().new_peak,
         entry->process.get_usage()[MemoryKind::anonymous],
         account == accounts_.end() ? 0_B : account->second.sharing.usage[MemoryKind::anonymous]});
  }
  return rss.value_or(largest_process_peak_);
}

void ProcessAccountant::account_short_lived_process(const ProcessSet& processes,
                                                    const ShortLivedProcess& process) {
  const ExitEvent& record = process.record;
  const Bytes faulted = get_page_size() * record.faults;
  const Bytes inherited = record.never_execed ? get_ancestor_rss(processes, process.fork) : 0_B;
  const Bytes rise = get_memory_increase(inherited, record.peak_rss);
  transient_estimator_.add_spike({rise, faulted});
  // The mark excludes pages copied on write and memory from before an exec. The faults do not.
  const auto forked_at = process.fork.forked_at;
  transient_estimator_.add_possible_usage(
      std::max(rise, faulted), 0_B, forked_at.value_or(Instant::min()),
      forked_at ? *forked_at + record.lifetime : Instant::max());
  largest_process_peak_ = std::max(largest_process_peak_, record.peak_rss);
}

void ProcessAccountant::account_changed_process(const ProcessSet& processes,
                                                const ChangedProcess& changed) {
  const ProcessEntry& entry = *changed.entry;
  const TrackedProcess& process = entry.process;
  const ProcessDelta& delta = process.get_delta();
  const ProcStat& stat = process.get_stat();
  // The faults of a sampled process reappear in the reaped count of an ancestor.
  unrecorded_fault_count_ += delta.reaped_faults;
  if (process.has_exited() && processes.find_entry(stat.parent) != nullptr) {
    unrecorded_fault_count_ -= stat.faults + stat.reaped_faults;
  }
  if (!entry.was_present && !entry.is_present()) return;

  ProcessAccount& account = accounts_[changed.pid];
  const ProcessSharing before = account.sharing;
  const bool is_new_image = entry.is_present() && (!entry.was_present || delta.has_execed);
  if (!is_new_image) {
    footprint_.update_process(account.sharing,
                              entry.is_present() ? process.get_usage() : MemoryUsage{},
                              delta.unexplained);
  } else {
    if (entry.was_present) footprint_.remove_image(account.sharing, delta.unexplained);
    if (!stat.never_execed && !account.has_forked_since_scan) account.sharing = {};
    footprint_.add_process(account.sharing, process.get_usage(), changed.inherited);
    interval_.has_large_fork |=
        changed.inherited.high > get_tolerance(footprint_.get_total().get_resident_size().low);
  }
  has_mapped_shared_memory_ |= process.get_usage()[MemoryKind::shared] > get_tolerance(0_B);
  const Bytes unmapped = std::min(shared_with_swapped_, delta.unmapped);
  shared_with_swapped_ -= unmapped;
  possibly_swapped_ += unmapped;
  if (!features_.rss_anon) {
    unclassified_ +=
        get_memory_increase(get_mapped_size(before.usage), get_mapped_size(process.get_usage()));
  }
  bound_transient_usage(processes, changed, before);
  largest_process_peak_ = std::max(largest_process_peak_, process.get_peak_rss());
}

void ProcessAccountant::bound_transient_usage(const ProcessSet& processes,
                                              const ChangedProcess& changed,
                                              const ProcessSharing& before) {
  const ProcessEntry& entry = *changed.entry;
  const TrackedProcess& process = entry.process;
  const ProcessDelta& delta = process.get_delta();
  const ProcStat& stat = process.get_stat();
  const Bytes old_rss = get_rss(before.usage);
  const Bytes new_rss = entry.is_present() ? process.get_sizes().rss : 0_B;
  const Bytes old_private =
      get_memory_increase(before.inherited + get_mapped_size(before.usage), old_rss);
  const Bytes ancestor_rss =
      !entry.was_present && stat.never_execed ? get_ancestor_rss(processes, entry.fork) : 0_B;
  if (delta.new_peak > 0_B) {
    const Bytes rise = delta.new_peak - (delta.has_execed ? old_private : old_rss) - ancestor_rss;
    const Bytes growth = get_memory_increase(old_rss + changed.inherited.high, new_rss);
    transient_estimator_.add_spike(
        {rise, delta.unexplained + growth, delta.has_execed ? MemoryUsage{} : before.usage,
         delta.has_execed ? old_rss : get_memory_increase(new_rss, old_rss)});
  }

  // Below an earlier mark, or before an exec, only the faults bound how far its RSS rose.
  const Bytes sampled_rss = delta.has_execed ? new_rss : std::max(old_rss, new_rss);
  const bool is_mark_a_bound = delta.is_peak_current && entry.was_present && !delta.has_execed;
  const Bytes fault_bound =
      is_mark_a_bound ? std::min(delta.max_transient,
                                 process.get_peak_rss() - sampled_rss + features_.high_water_error)
                      : delta.unexplained;
  const Bytes excess =
      std::max({0_B, delta.new_peak - std::max(sampled_rss, ancestor_rss), fault_bound});

  // Without exit records, two siblings are known not to overlap only if their parent was blocked
  // until the first exited, as a script's shell is.
  std::optional<Instant> start = entry.fork.forked_at;
  std::optional<Instant> end;
  if (start && entry.exit_record) end = *start + entry.exit_record->lifetime;
  const ProcessEntry* parent = has_exit_records_ ? nullptr : processes.find_entry(stat.parent);
  if (parent != nullptr && parent->was_waiting &&
      std::ranges::equal_range(parents_of_exited_, stat.parent).size() == 1) {
    end = Instant{};
    if (!stat.never_execed) start = *end + 1ns;
  }
  if (!entry.was_present && start) {
    const Bytes added = process.get_usage().get_resident_size() - changed.inherited.low;
    transient_estimator_.add_possible_usage(added + excess, added, *start);
  } else if (process.has_exited() && end) {
    transient_estimator_.add_possible_usage(old_private + excess, old_private, Instant::min(),
                                            *end);
  } else {
    transient_estimator_.add_possible_usage(excess);
  }
  // wait4 gives a reaper the peak of its children. Any other may have kept growing as the job did.
  if (process.has_exited() && !entry.exit_record && stat.parent != reaper_) {
    interval_.unrecorded = std::max(
        {interval_.unrecorded, delta.unexplained, std::min(previous_growth_, old_private)});
  }
}

void ProcessAccountant::record_node_anonymous_size(Bytes size) {
  const ByteBounds range = node_anonymous_range_.value_or(ByteBounds{size, size});
  node_anonymous_range_ = {std::min(range.low, size), std::max(range.high, size)};
  node_anonymous_size_ = size;
}

Bytes ProcessAccountant::get_false_positive_cow_size() const {
  if (!node_anonymous_range_) return 0_B;
  return get_memory_increase(node_anonymous_range_->get_bounds_width(),
                             footprint_.get_unverified_cow_size());
}

MemoryBounds ProcessAccountant::compute_total() const {
  MemoryBounds total = footprint_.get_total();
  total[MemoryKind::anonymous].high -= refuted_copies_;
  ByteBounds& shared = total[MemoryKind::shared];
  shared = {std::max(shared.low, shared_floor_), std::max(shared.high, shared_floor_)};
  const Bytes swapped = get_memory_increase(shared.high, shared_with_swapped_);
  total[MemoryKind::swapped] = total[MemoryKind::swapped] + ByteBounds{swapped, swapped};
  return total;
}

void ProcessAccountant::record_node_swap_increase(Bytes size) {
  if (has_mapped_shared_memory_) possibly_swapped_ += size;
}

std::vector<SmapsScanTarget> ProcessAccountant::begin_scan(const ProcessSet& processes) {
  possibly_swapped_ = 0_B;
  footprint_.begin_scan();
  if (node_anonymous_range_) node_anonymous_range_ = {node_anonymous_size_, node_anonymous_size_};
  unclassified_in_scan_ = std::exchange(unclassified_, 0_B);
  std::vector<SmapsScanTarget> targets;
  for (auto& [pid, account] : accounts_) {
    account.sharing.copied = 0_B;
    account.has_forked_since_scan = false;
    targets.push_back({pid, processes.find_entry(pid)->process.get_thread_id(), account.sharing});
  }
  return targets;
}

void ProcessAccountant::apply_scan(ProcessSet& processes, const SmapsScan& scan) {
  for (const ScannedProcess& scanned : scan.processes) {
    const auto account = accounts_.find(scanned.pid);
    if (account == accounts_.end()) continue;
    ProcessSharing& sharing = account->second.sharing;
    if (!account->second.has_forked_since_scan) {
      sharing.inherited = std::min(sharing.inherited, scanned.inherited);
    }
    if (!scanned.shared) continue;
    const Bytes mapped = get_mapped_size(sharing.usage);
    sharing.usage[MemoryKind::shared] = std::min(mapped, *scanned.shared);
    sharing.usage[MemoryKind::file] = mapped - sharing.usage[MemoryKind::shared];
    processes.set_shared_size(scanned.pid, *scanned.shared);
  }
  finalize_footprint(processes);
  footprint_.apply_scan(scan.overlap);
  refuted_copies_ = get_false_positive_cow_size();
  unclassified_in_scan_ = 0_B;
  const bool has_swapped = scan.swapped_shared.low > 1_MiB && interval_.delta.released < 1_MiB;
  shared_with_swapped_ =
      has_swapped ? footprint_.get_total()[MemoryKind::shared].low + scan.swapped_shared.low : 0_B;
  // smaps does not show whether two processes map the same swapped pages.
  interval_.unrecorded = std::max(interval_.unrecorded, scan.swapped_shared.get_bounds_width());
  const Bytes previous_low = sample_.total.get_resident_size().low;
  sample_.total = compute_total();
  const ByteBounds resident = sample_.total.get_resident_size();
  interval_.scan_raised_lower_bound = resident.low - previous_low > get_tolerance(previous_low);
  upper_bound_.apply_scan(resident.high);
}

ScanUncertainty ProcessAccountant::get_scan_uncertainty(const Peaks& peaks,
                                                        std::optional<Bytes> allowance) const {
  const ByteBounds resident = sample_.total.get_resident_size();
  const ByteBounds unreclaimable = sample_.total.get_unreclaimable_size();
  const Bytes suspected =
      get_memory_increase(refuted_copies_, footprint_.get_unverified_cow_size());
  const Bytes unverified = footprint_.get_unverified_overlap();
  const Bytes unknown = unclassified_ + possibly_swapped_;
  const Bytes max_unreclaimable = unreclaimable.high + unverified + unknown;
  return {
      .threshold = get_tolerance(resident.low) * 3 / 2,
      .peak_excess = std::max(resident.high + unverified - peaks.rss.value_or(0_B),
                              max_unreclaimable - peaks.held.value_or(0_B)),
      .width = std::max(resident.get_bounds_width(), unreclaimable.get_bounds_width()) - suspected +
               unknown,
      .suspected_copies = suspected,
      .unverified_overlap = unverified,
      .change = interval_.delta.gained + interval_.delta.released + interval_.unrefuted,
      .possibly_swapped = possibly_swapped_,
      .is_allowance_undecided =
          allowance && unreclaimable.low <= *allowance && max_unreclaimable > *allowance,
      .estimated_cost = estimate_scan_cost(totals_.process_count, totals_.summed_rss),
  };
}

}  // namespace pbsmem
