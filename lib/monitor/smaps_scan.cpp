#include "monitor/smaps_scan.hpp"

#include <algorithm>

namespace pbsmem {
namespace {

Bytes sum_shareable_sizes(const ProcessSharing& sharing) {
  Bytes sum;
  for (const MemoryKind kind : kMemoryKinds) sum += sharing.get_shareable_size(kind);
  return sum;
}

ByteBounds make_exact_bounds(Bytes size) { return {std::max(0_B, size), std::max(0_B, size)}; }

/// An munmap that is under way has taken its mapping out of smaps, but not yet out of the RSS.
Bytes get_pending_unmap_size(MemoryKind kind, const SmapsTotals& smaps, const ProcStatus& status,
                             const ProcessSharing& sharing) {
  const bool shared = kind == MemoryKind::shared;
  const Bytes in_rss = shared ? status.shared : status.rss - status.file - status.shared;
  const Bytes in_smaps = shared ? smaps.rss_shared.value_or(in_rss) : smaps.anonymous;
  return std::clamp(std::min(sharing.usage[kind], in_rss) - in_smaps, 0_B,
                    sharing.get_shareable_size(kind));
}

/// Each process is charged its proportion of a page, so the rest of its RSS is overlap.
MemoryBounds compute_overlap(const SmapsTotals& smaps, const ProcStatus& status,
                             const ProcessSharing& sharing) {
  const Bytes shared = smaps.rss_shared.value_or(status.shared);
  MemoryBounds overlap;
  overlap[MemoryKind::anonymous] = make_exact_bounds(smaps.anonymous - smaps.pss_anonymous);
  overlap[MemoryKind::shared] = make_exact_bounds(shared - smaps.pss_shared);
  for (const MemoryKind kind : {MemoryKind::anonymous, MemoryKind::shared}) {
    overlap[kind].high += get_pending_unmap_size(kind, smaps, status, sharing);
  }
  const Bytes file = status.file > 0_B ? status.file : status.rss - smaps.anonymous - shared;
  overlap[MemoryKind::file] = make_exact_bounds(file - smaps.pss_file);
  overlap[MemoryKind::swapped] =
      smaps.pss_swap ? make_exact_bounds(status.swap - *smaps.pss_swap)
                     : ByteBounds{0_B, sharing.get_shareable_size(MemoryKind::swapped)};
  // Huge pages have no proportions; the caller subtracts the largest mapper's.
  overlap[MemoryKind::huge] = make_exact_bounds(smaps.huge_shared);
  return overlap;
}

/// A shared page has two holders or more, and a private dirty one has one.
Bytes compute_max_inherited_size(const SmapsTotals& smaps) {
  const Bytes private_anonymous =
      std::max(0_B, smaps.private_dirty - smaps.pss_shared - smaps.pss_file);
  return std::max(0_B, std::min((smaps.anonymous - smaps.pss_anonymous) * 2,
                                smaps.anonymous - private_anonymous));
}

}  // namespace

SmapsScan scan_smaps(const ProcFs& proc, std::vector<SmapsScanTarget> targets, Bytes max_error) {
  const auto start = get_thread_cpu_time();
  std::ranges::sort(targets, {}, [](const SmapsScanTarget& target) {
    return sum_shareable_sizes(target.sharing) / (target.sharing.usage.get_resident_size() + 1_B);
  });
  SmapsScan scan;
  Bytes largest_huge;
  for (const auto& [pid, thread, sharing] : targets) {
    max_error -= sum_shareable_sizes(sharing);
    const auto smaps = max_error >= 0_B ? std::nullopt : proc.read_smaps(thread);
    const auto status = smaps ? proc.read_status(thread) : std::nullopt;
    MemoryBounds overlap;
    if (status && status->has_memory) {
      overlap = compute_overlap(*smaps, *status, sharing);
      const Bytes swapped_shared = get_memory_increase(status->swap, smaps->swap);
      scan.swapped_shared = {std::max(scan.swapped_shared.low, swapped_shared),
                             scan.swapped_shared.high + swapped_shared};
      largest_huge = std::max(largest_huge, smaps->huge_shared);
      const Bytes inherited =
          compute_max_inherited_size(*smaps) +
          get_pending_unmap_size(MemoryKind::anonymous, *smaps, *status, sharing);
      scan.processes.push_back(
          {pid, inherited, proc.get_features().rss_anon ? std::nullopt : smaps->rss_shared});
    } else {
      for (const MemoryKind kind : kMemoryKinds)
        overlap[kind].high = sharing.get_shareable_size(kind);
    }
    for (const MemoryKind kind : kMemoryKinds)
      scan.overlap[kind] = scan.overlap[kind] + overlap[kind];
  }
  ByteBounds& huge = scan.overlap[MemoryKind::huge];
  huge = {huge.low - largest_huge, huge.high - largest_huge};
  scan.cost = get_thread_cpu_time() - start;
  return scan;
}

bool SmapsScanScheduler::should_start_scan(Instant now, const ScanUncertainty& uncertainty,
                                           bool is_scan_running) {
  // With samples at most kMaxSampleInterval apart, these let a scan start within a 5 s peak.
  constexpr Seconds kMaxDeferral = 1s;
  constexpr Seconds kMaxBackoff = 1500ms;
  // Pauses as multiples of the last scan's cost, by the number of scans that changed nothing.
  constexpr std::array kBackoffFactors{0, 50, 500};
  constexpr int kMinNoiseFactor = 4;
  constexpr int kDeferralFactor = 20;

  const Bytes threshold = uncertainty.threshold;
  change_since_scan_ += uncertainty.change;
  if (uncertainty.change > threshold / 16) last_change_ = now;
  is_deferred_ = false;
  if (is_scan_running) return false;
  const Bytes weak_width = uncertainty.suspected_copies + uncertainty.unverified_overlap;
  const bool can_change_result =
      uncertainty.is_allowance_undecided ||
      (uncertainty.peak_excess > threshold && uncertainty.width + weak_width > threshold);
  if (!can_change_result || change_since_scan_ + uncertainty.possibly_swapped < threshold / 4) {
    needed_since_.reset();
    return false;
  }
  if (!needed_since_) needed_since_ = now;

  // Scans never take more than half of a core, and less where page faults have proved harmless.
  Seconds pause = last_cost_;
  if (uncertainty.width <= threshold && ineffective_scan_count_ > 0 &&
      uncertainty.suspected_copies <= max_refuted_copies_ * 4 + threshold) {
    pause = std::max(
        last_cost_ * kMinNoiseFactor,
        std::min(last_cost_ * kBackoffFactors[std::min(ineffective_scan_count_, 2)], kMaxBackoff));
  }
  if (uncertainty.is_allowance_undecided) pause = std::max<Seconds>(pause, 200ms);
  // Cheap scans of a job that changes constantly are spread out too.
  if (budget_.is_empty(now)) pause = std::max<Seconds>(pause, kMaxDeferral);
  if (now - last_scan_end_ < pause) return false;

  // A scan of a job that is still changing is out of date when it ends.
  const Seconds deferral =
      std::min<Seconds>(uncertainty.estimated_cost * kDeferralFactor + 250ms, kMaxDeferral);
  is_deferred_ =
      now - last_change_ <= uncertainty.estimated_cost && now - *needed_since_ < deferral;
  if (is_deferred_) return false;
  needed_since_.reset();
  change_since_scan_ = 0_B;
  suspected_copies_at_start_ = uncertainty.suspected_copies;
  return true;
}

void SmapsScanScheduler::record_scan(Instant now, Seconds cost, bool raised_lower_bound) {
  budget_.consume_tokens(cost);
  last_scan_end_ = now;
  last_cost_ = cost;
  if (raised_lower_bound) return reset_backoff();
  ++ineffective_scan_count_;
  max_refuted_copies_ = std::max(max_refuted_copies_, suspected_copies_at_start_);
}

void SmapsScanScheduler::reset_backoff() {
  ineffective_scan_count_ = 0;
  max_refuted_copies_ = 0_B;
}

}  // namespace pbsmem
