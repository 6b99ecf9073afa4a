#include "monitor/cgroup_accountant.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace pbsmem {
namespace {

Bytes get_charged_size(const CgroupUsage& usage) { return usage.anonymous + usage.shared; }

/// Bounds the part of the total that was not anonymous or shared memory between two readings.
ByteBounds bound_other_memory(const CgroupUsage& previous, const CgroupUsage& current) {
  // An exit or munmap frees its pages in batches, some milliseconds after the counters drop them.
  // Those pages were the job's at the mark, so only a remainder that both readings have counts.
  const auto get_remainder = [](const CgroupUsage& usage) {
    return get_memory_increase(get_charged_size(usage) + usage.other, usage.total);
  };
  const Bytes remainder = std::min(get_remainder(previous), get_remainder(current));
  const auto get_high = [](const CgroupUsage& usage) {
    return usage.other + std::max(0_B, usage.total_change);
  };
  return {std::min(previous.other, current.other) + remainder,
          std::max(get_high(previous), get_high(current)) + remainder};
}

}  // namespace

CgroupAccountant::CgroupAccountant(MemoryCgroup cgroup, const CgroupUsage& initial,
                                   ProcessAccountant& process_accountant, Bytes upper_bound)
    : cgroup_(std::move(cgroup)),
      process_accountant_(process_accountant),
      usage_(initial),
      sample_(process_accountant.get_last_sample()),
      shared_since_process_read_{initial.shared, initial.shared},
      shared_at_process_read_(initial.shared) {
  // The next read of the processes reports their growth since the last one, which may be none.
  charged_at_process_read_ = {
      std::min(get_charged_size(initial), sample_.total.get_charged_size().low),
      sample_.total[MemoryKind::anonymous].high + initial.shared};
  upper_bound_.update_upper_bound(upper_bound);
  has_unbounded_interval_ = sample_.total.get_resident_size().high > 0_B;
}

void CgroupAccountant::add_reading(const std::optional<CgroupUsage>& reading) {
  const std::optional<CgroupUsage> previous = std::exchange(usage_, reading);
  if (!usage_ || !previous) return;
  const ByteBounds other = bound_other_memory(*previous, *usage_);
  const Bytes mark = usage_->high_water_mark.value_or(kMaxSize);
  interval_.sampled = std::max(interval_.sampled, get_charged_size(*usage_));
  if (usage_->has_mark_risen) interval_.estimate = std::max(interval_.estimate, mark - other.high);
  interval_.high = std::max(interval_.high, mark - other.low);
  shared_since_process_read_ = {std::min(shared_since_process_read_.low, usage_->shared),
                                std::max(shared_since_process_read_.high, usage_->shared)};
}

bool CgroupAccountant::start_sample() {
  interval_ = {};
  if (usage_) add_reading(cgroup_.read_usage_if_changed());
  if (!usage_) return true;
  charged_before_read_ = get_charged_size(*usage_);
  shared_before_read_ = usage_->shared;
  const Bytes known_peak = std::max(charged_peak_, interval_.sampled);
  const Bytes tolerance = get_tolerance(known_peak) / 2;
  // A mapped file may have been unmapped since the last read, and must not be added to a new peak.
  const Bytes uncharged = sample_.total.get_uncharged_size().low;
  const bool needs_current_mappings =
      uncharged > tolerance && interval_.sampled - charged_at_process_read_.low > tolerance &&
      interval_.sampled + uncharged > resident_peak_;
  return !is_complete_ || has_unbounded_interval_ || interval_.high > known_peak + tolerance ||
         needs_current_mappings;
}

MemorySample CgroupAccountant::finish_sample(ProcessSet* processes) {
  const MemoryBounds previous_total = sample_.total;
  sample_ = {.total = previous_total, .page_tables = sample_.page_tables};
  if (usage_ && processes != nullptr) add_reading(cgroup_.read_usage());
  if (usage_) {
    sample_.total[MemoryKind::anonymous] = {usage_->anonymous, usage_->anonymous};
    sample_.total[MemoryKind::shared] = {usage_->shared, usage_->shared};
  }
  if (processes == nullptr) {
    is_mark_masked_ = false;
    // Pages that have returned from swap are in the charged size now.
    ByteBounds& swapped = sample_.total[MemoryKind::swapped];
    if (usage_ && usage_->swap < swapped.low) swapped = {usage_->swap, usage_->swap};
    add_charged_peak(interval_.sampled, interval_.high, previous_total);
  } else {
    process_accountant_.set_shared_lower_bound(
        usage_ ? std::min(usage_->shared, shared_before_read_) : 0_B);
    const MemorySample by_processes = process_accountant_.finish_sample(processes);
    is_complete_ = !has_unreported_memory(*processes);
    if (is_complete_) {
      // The bound from the samples that fell back, if any.
      upper_bound_.update_upper_bound(std::exchange(fallback_upper_bound_, 0_B));
      merge_process_totals(*processes, by_processes);
    } else {
      fall_back_to_processes(by_processes);
    }
    const Bytes charged = usage_ ? get_charged_size(*usage_) : 0_B;
    charged_at_process_read_ = {std::min(charged, charged_before_read_),
                                std::max(charged, charged_before_read_)};
    shared_at_process_read_ = usage_ ? usage_->shared : 0_B;
    shared_since_process_read_ = {shared_at_process_read_, shared_at_process_read_};
  }
  // No process reports tmpfs data in swap.
  if (usage_ && usage_->swap > sample_.total[MemoryKind::swapped].high + get_tolerance(0_B)) {
    sample_.total[MemoryKind::swapped] = {usage_->swap, usage_->swap};
    sample_.peak_unreclaimable =
        std::max(sample_.peak_unreclaimable, get_charged_size(*usage_) + usage_->swap);
  }
  if (usage_ && usage_->page_tables) {
    sample_.page_tables =
        is_complete_ ? *usage_->page_tables : std::max(sample_.page_tables, *usage_->page_tables);
  }
  sample_.growth = get_memory_increase(previous_total.get_resident_size().low,
                                       sample_.total.get_resident_size().low);
  sample_.upper_bound = std::max(upper_bound_.get_bound(), sample_.upper_bound);
  resident_peak_ = std::max(resident_peak_, sample_.peak_rss);
  return sample_;
}

bool CgroupAccountant::has_unreported_memory(const ProcessSet& processes) {
  if (!usage_ || has_external_process_) return true;
  std::erase_if(uncharged_by_pid_,
                [&](const auto& entry) { return processes.find_entry(entry.first) == nullptr; });
  const MemoryBounds& by_processes = process_accountant_.get_last_sample().total;
  Bytes unreported = by_processes[MemoryKind::swapped].low;
  for (const auto& [pid, size] : uncharged_by_pid_) unreported += size;
  const Bytes tolerance = get_tolerance(interval_.sampled);
  const Bytes max_charged = std::max(interval_.sampled, interval_.estimate);
  // The second test finds processes that left the cgroup, and shared memory from another job.
  return unreported > tolerance / 2 ||
         by_processes.get_charged_size().low > max_charged + tolerance;
}

void CgroupAccountant::record_node_mapped_size(Bytes size) {
  node_mapped_growth_ += get_memory_increase(node_mapped_size_.value_or(size), size);
  node_mapped_size_ = size;
}

/// Processes of one name map the same libraries, which spares most jobs any scan. If they map
/// different files, the node's mapped files grow with theirs.
ByteBounds CgroupAccountant::bound_mapped_files(const ProcessSet& processes) {
  constexpr Bytes kMaxLibrarySize = 64_MiB;
  const MemorySample& by_processes = process_accountant_.get_last_sample();
  std::map<ProcessName, Bytes> library_size_by_name;
  Bytes high;
  Bytes sum;
  for (const auto& [pid, entry] : processes.get_entries()) {
    if (!entry.is_present()) continue;
    const Bytes size = entry.process.get_usage()[MemoryKind::file];
    Bytes& library_size = library_size_by_name[entry.process.get_stat().name];
    library_size = std::max(library_size, std::min(size, kMaxLibrarySize));
    high += get_memory_increase(kMaxLibrarySize, size);
    sum += size;
  }
  for (const auto& [name, size] : library_size_by_name) high += size;
  // The node's figure can be one read older than the processes'.
  const Bytes growth = get_memory_increase(std::exchange(summed_file_size_, sum), sum);
  const Bytes distinct_growth =
      std::min(growth + unmatched_file_growth_, std::exchange(node_mapped_growth_, 0_B));
  unmatched_file_growth_ = get_memory_increase(distinct_growth, growth);
  distinct_file_size_ = std::min(sum, distinct_file_size_ + distinct_growth);
  ByteBounds files = by_processes.total[MemoryKind::file];
  // Without RssShmem, shared memory that the cgroup reports passes for mapped files until a scan.
  if (!by_processes.are_kinds_known) files.low = get_memory_increase(usage_->shared, files.low);
  files.high =
      std::clamp(std::max({high, usage_->mapped_file, distinct_file_size_}), files.low, files.high);
  return files;
}

void CgroupAccountant::merge_process_totals(const ProcessSet& processes,
                                            const MemorySample& by_processes) {
  const ProcessInterval& activity = process_accountant_.get_last_interval();
  const MemoryBounds previous_total = sample_.total;
  sample_.total[MemoryKind::file] = bound_mapped_files(processes);
  sample_.total[MemoryKind::huge] = by_processes.total[MemoryKind::huge];
  sample_.total[MemoryKind::swapped] = by_processes.total[MemoryKind::swapped];
  sample_.page_tables = by_processes.page_tables;

  // The processes bound the interval relative to the cgroup's usage at their previous read.
  const Bytes base = charged_at_process_read_.low -
                     get_memory_increase(shared_since_process_read_.low, shared_at_process_read_);
  const TransientPeakBounds& transient = activity.transient;
  const Bytes floor = transient.unreclaimable_low > 0_B ? base + transient.unreclaimable_low : 0_B;
  const Bytes ceiling =
      std::max(interval_.sampled,
               charged_at_process_read_.high + activity.delta.gained + transient.high +
                   activity.unrecorded + processes.get_totals().summed_rss_error +
                   get_memory_increase(shared_at_process_read_, shared_since_process_read_.high));
  const Bytes low = std::max({interval_.sampled, std::min(interval_.estimate, ceiling), floor});
  // A mark above the ceiling is a transient file, and it may have been in tmpfs.
  const Bytes high = std::max(
      interval_.estimate, has_unbounded_interval_ ? ceiling : std::min(interval_.high, ceiling));
  const Bytes tolerance = get_tolerance(low) / 2;
  const bool is_ceiling_binding = std::exchange(has_unbounded_interval_, false) ||
                                  interval_.high > std::max(charged_peak_, low) + tolerance;
  is_mark_masked_ = is_ceiling_binding;
  sample_.is_upper_bound_complete = by_processes.is_upper_bound_complete || !is_ceiling_binding;

  add_charged_peak(low, high, previous_total);
  if (transient.low > 0_B) {
    sample_.peak_rss =
        std::max(sample_.peak_rss, base + previous_total.get_uncharged_size().low + transient.low);
  }
  if (activity.scan_raised_lower_bound) {
    upper_bound_.apply_scan(std::exchange(max_charged_since_scan_, 0_B) +
                            sample_.total.get_uncharged_size().high);
  }
  process_accountant_.reset_upper_bound();
}

void CgroupAccountant::add_charged_peak(Bytes low, Bytes high, const MemoryBounds& previous_total) {
  charged_peak_ = std::max(charged_peak_, low);
  high = std::max(low, high);
  max_charged_since_scan_ = std::max(max_charged_since_scan_, high);
  const ByteBounds old_uncharged = previous_total.get_uncharged_size();
  const ByteBounds new_uncharged = sample_.total.get_uncharged_size();
  const Bytes huge =
      std::min(previous_total[MemoryKind::huge].low, sample_.total[MemoryKind::huge].low);
  sample_.peak_rss = std::max(sample_.total.get_resident_size().low,
                              low + std::min(old_uncharged.low, new_uncharged.low));
  sample_.peak_unreclaimable = std::max(sample_.total.get_unreclaimable_size().low, low + huge);
  upper_bound_.add_interval(high + std::max(old_uncharged.high, new_uncharged.high),
                            get_memory_increase(new_uncharged.high, old_uncharged.high), 0_B);
}

void CgroupAccountant::fall_back_to_processes(const MemorySample& by_processes) {
  sample_ = by_processes;
  fallback_upper_bound_ = by_processes.upper_bound;
  has_unbounded_interval_ = false;
  // Swap cache is in both the cgroup's usage and the processes' swap.
  if (!usage_ || by_processes.total[MemoryKind::swapped].high > 0_B) return;
  const Bytes charged = get_charged_size(*usage_);
  sample_.peak_rss = std::max(sample_.peak_rss, charged);
  sample_.peak_unreclaimable = std::max(sample_.peak_unreclaimable, charged);
}

ScanUncertainty CgroupAccountant::get_scan_uncertainty(const Peaks& peaks,
                                                       std::optional<Bytes> allowance) const {
  ScanUncertainty uncertainty = process_accountant_.get_scan_uncertainty(peaks, allowance);
  if (!is_complete_) return uncertainty;
  const ByteBounds resident = sample_.total.get_resident_size();
  const ByteBounds unreclaimable = sample_.total.get_unreclaimable_size();
  return {
      .threshold = get_tolerance(resident.low),
      .peak_excess = resident.high + uncertainty.possibly_swapped - peaks.rss.value_or(0_B),
      .width = resident.get_bounds_width() + uncertainty.possibly_swapped,
      .change = uncertainty.change,
      .possibly_swapped = uncertainty.possibly_swapped,
      .is_allowance_undecided =
          allowance && unreclaimable.low <= *allowance && unreclaimable.high > *allowance,
      .estimated_cost = uncertainty.estimated_cost,
  };
}

}  // namespace pbsmem
