#include "monitor/tracked_process.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {
namespace {

/// The most memory that a process can fault in per second of CPU time.
constexpr Bytes kMaxHugePageFaultRate = 16_GiB;
constexpr Bytes kMaxSmallPageFaultRate = 4_GiB;
constexpr Bytes kHugePageSize = 2_MiB;
/// Reclaim and swapping also change a process that does not run.
constexpr int kSamplesBetweenRefreshes = 64;
constexpr Bytes kSmallChange = 256_KiB;
/// One fault on a file maps this many pages around it.
constexpr int kFaultAroundPageCount = 16;

}  // namespace

TrackedProcess::TrackedProcess(const ProcFs& proc, pid_t pid)
    : proc_(proc), files_(proc, pid), features_(proc.get_features()) {}

void TrackedProcess::read_changes(ProcReadLevel depth, SpikeTolerance tolerance) {
  delta_ = {};
  if (has_exited_) return;
  const auto cpu_time = files_.read_cpu_time();
  const bool is_full = depth == ProcReadLevel::full || !cpu_time || --samples_until_refresh_ < 0;
  // The clock of a process that is on a CPU lags by a scheduler tick.
  if (!is_full && cpu_time == cpu_time_ && !is_changing_) return;
  const Seconds run_time = cpu_time.value_or(cpu_time_) - cpu_time_;
  cpu_time_ = cpu_time.value_or(cpu_time_);
  is_waiting_for_child_.reset();

  const ProcStatm before = sizes_;
  const std::int64_t previous_faults = stat_.faults;
  has_exited_ = !read_sizes();
  delta_.unmapped = get_memory_increase(sizes_.vmem, before.vmem);
  is_changing_ = get_absolute_difference(sizes_.rss, before.rss) +
                     get_absolute_difference(sizes_.vmem, before.vmem) >
                 kSmallChange;
  const Bytes max_faulted = kMaxHugePageFaultRate.scale_bytes(run_time.count());
  const bool may_have_spiked_alone = max_faulted > tolerance.for_job;
  const bool may_have_spiked =
      may_have_spiked_alone ||
      kMaxSmallPageFaultRate.scale_bytes(run_time.count()) > tolerance.per_process;
  if (!has_exited_ && !is_full && !is_changing_ && !may_have_spiked &&
      depth != ProcReadLevel::faults) {
    delta_.was_read = sizes_ != before;
    if (delta_.was_read) update_usage();
    return;
  }
  // After the sizes, so that the sizes from before an exec are never taken for the new program's.
  has_exited_ = has_exited_ || !read_stat();
  const std::int64_t fault_count = stat_.faults - previous_faults;
  const Bytes faulted = get_page_size() * fault_count;
  const bool needs_status = is_full || delta_.has_execed || status_.swap > 0_B ||
                            before.rss - sizes_.rss > kSmallChange ||
                            get_absolute_difference(sizes_.file_and_shared,
                                                    status_.file + status_.shared) > kSmallChange ||
                            (may_have_spiked_alone && fault_count > 0) ||
                            faulted - get_memory_increase(before.rss, sizes_.rss) >
                                std::max(kSmallChange, tolerance.per_process);
  has_exited_ = has_exited_ || (needs_status && !read_status());
  delta_.was_read = true;
  if (has_exited_) {
    delta_.unmapped = before.vmem;
    sizes_ = {};
    usage_ = {};
    return;
  }
  update_usage();
  const MemoryUsage previous_usage = std::exchange(usage_at_stat_, usage_);
  const auto get_growth = [&](MemoryKind kind) {
    return get_memory_increase(previous_usage[kind], usage_[kind]);
  };
  delta_.unexplained =
      get_memory_increase(get_growth(MemoryKind::anonymous) + get_growth(MemoryKind::shared) +
                              get_growth(MemoryKind::file) / kFaultAroundPageCount,
                          faulted);
  delta_.is_peak_current = needs_status;
  delta_.max_transient = delta_.unexplained;
  if (features_.transparent_huge_pages && may_have_spiked_alone) {
    const std::int64_t max_huge_fault_count = delta_.unexplained.count() / get_page_size().count();
    delta_.max_transient =
        std::max(delta_.unexplained, std::min(max_faulted, kHugePageSize * max_huge_fault_count));
  }
}

bool TrackedProcess::is_waiting_for_child() {
  if (!is_waiting_for_child_) {
    is_waiting_for_child_ = stat_.threads == 1 && proc_.is_waiting_for_child(stat_.id.pid);
  }
  return *is_waiting_for_child_;
}

Bytes TrackedProcess::get_rss_error() const {
  const Bytes faulted = get_page_size() * stat_.faults;
  return std::min(features_.rss_error, get_memory_increase(usage_.get_charged_size(), faulted));
}

bool TrackedProcess::read_sizes() {
  auto sizes = files_.read_statm();
  if (!sizes || sizes->vmem == 0_B) {
    // The main thread has no memory once it has exited, though the others may run on.
    const auto stat = files_.read_stat();
    if (!stat) return false;
    if (stat->threads < 2 || !files_.switch_to_live_thread()) {
      delta_.unexplained =
          get_memory_increase(get_page_size() * stat_.faults, get_page_size() * stat->faults);
      delta_.reaped_faults =
          stat->reaped_faults - std::exchange(stat_.reaped_faults, stat->reaped_faults);
      delta_.max_transient = delta_.unexplained;
      delta_.is_peak_current = true;
      stat_.faults = stat->faults;
      return false;
    }
    sizes = files_.read_statm();
  }
  sizes_ = sizes.value_or(ProcStatm{});
  return sizes_.vmem > 0_B;
}

bool TrackedProcess::read_stat() {
  auto stat = files_.read_stat();
  if (!stat) return false;
  // It reads 0 without the main thread, and while an exec is under way.
  if (stat->stack_start == 0) stat->stack_start = stat_.stack_start;
  const bool was_read = stat_.id.pid != 0;
  delta_.has_execed = was_read && (stat->stack_start != stat_.stack_start ||
                                   stat->never_execed != stat_.never_execed);
  delta_.reaped_faults = stat->reaped_faults - stat_.reaped_faults;
  stat_ = *stat;
  if (delta_.has_execed) peak_rss_ = peak_vmem_ = 0_B;
  return (was_read && !delta_.has_execed) || read_sizes();
}

bool TrackedProcess::read_status() {
  const auto status = files_.read_status();
  if (!status || !status->has_memory) return status && read_sizes();
  const Bytes shared_by_smaps = status_.shared;
  status_ = *status;
  if (status_.file == 0_B && status_.shared == 0_B) {
    status_.shared = std::min(shared_by_smaps, sizes_.file_and_shared);
    status_.file = sizes_.file_and_shared - status_.shared;
  } else {
    sizes_.rss = status_.rss;
    sizes_.file_and_shared = status_.file + status_.shared;
  }
  if (status_.peak_rss > std::max(peak_rss_, status_.rss) + kSmallChange) {
    delta_.new_peak = status_.peak_rss;
  }
  update_peaks(status_.peak_rss, status_.peak_vmem);
  // Staggered, so that processes which started together do not all refresh together.
  samples_until_refresh_ = kSamplesBetweenRefreshes + stat_.id.pid % kSamplesBetweenRefreshes;
  return true;
}

void TrackedProcess::update_peaks(Bytes peak_rss, Bytes peak_vmem) {
  peak_rss_ = std::max(peak_rss_, peak_rss);
  peak_vmem_ = std::max(peak_vmem_, peak_vmem);
}

void TrackedProcess::update_usage() {
  update_peaks(sizes_.rss, sizes_.vmem);
  usage_[MemoryKind::anonymous] = get_memory_increase(sizes_.file_and_shared, sizes_.rss);
  usage_[MemoryKind::shared] = std::min(status_.shared, sizes_.file_and_shared);
  usage_[MemoryKind::file] = sizes_.file_and_shared - usage_[MemoryKind::shared];
  usage_[MemoryKind::swapped] = status_.swap;
  usage_[MemoryKind::huge] = status_.huge;
}

void TrackedProcess::set_shared_size(Bytes shared) {
  status_.shared = shared;
  is_changing_ = true;
  samples_until_refresh_ = 0;
}

void TrackedProcess::apply_exit_record(const ExitEvent& record) {
  delta_.has_execed = record.never_execed != stat_.never_execed || record.peak_vmem < peak_vmem_;
  if (delta_.has_execed) peak_rss_ = peak_vmem_ = 0_B;
  if (record.peak_rss > peak_rss_) delta_.new_peak = record.peak_rss;
  delta_.unexplained +=
      get_memory_increase(get_page_size() * stat_.faults, get_page_size() * record.faults);
  update_peaks(record.peak_rss, record.peak_vmem);
  delta_.max_transient = delta_.unexplained;
  delta_.is_peak_current = true;
  stat_.name = record.name;
  stat_.never_execed = record.never_execed;
  status_.uid = record.uid;
}

}  // namespace pbsmem
