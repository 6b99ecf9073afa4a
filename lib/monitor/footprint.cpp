#include "monitor/footprint.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {

void ProcessSharing::record_fork(Bytes anonymous) {
  inherited = std::max(inherited, anonymous);
  copied = 0_B;
  has_relatives = true;
}

Bytes ProcessSharing::get_shareable_size(MemoryKind kind) const {
  if (kind == MemoryKind::anonymous) return inherited;
  return kind == MemoryKind::swapped && !has_relatives ? 0_B : usage[kind];
}

void MemoryFootprint::increase_overlap(MemoryKind kind, ByteBounds increase) {
  overlap_[kind] = overlap_[kind] + increase;
  max_increase_since_scan_[kind] += increase.high;
}

void MemoryFootprint::decrease_overlap(MemoryKind kind, Bytes max_decrease) {
  overlap_[kind].low -= max_decrease;
  max_decrease_since_scan_[kind] += max_decrease;
}

void MemoryFootprint::add_process(ProcessSharing& sharing, const MemoryUsage& usage,
                                  ByteBounds inherited) {
  sharing.usage = usage;
  if (inherited.high > 0_B) sharing.record_fork(inherited.high);
  sharing.inherited = std::min(sharing.inherited, usage[MemoryKind::anonymous]);
  for (const MemoryKind kind : kMemoryKinds) {
    increase_overlap(kind, kind == MemoryKind::anonymous
                               ? inherited
                               : ByteBounds{0_B, sharing.get_shareable_size(kind)});
  }
  delta_.gained += usage.get_resident_size() - inherited.low;
  unverified_overlap_ += inherited.low;
}

void MemoryFootprint::update_process(ProcessSharing& sharing, const MemoryUsage& usage,
                                     Bytes unexplained) {
  const Bytes swapped_in = sharing.usage[MemoryKind::swapped] - usage[MemoryKind::swapped];
  for (const MemoryKind kind : kMemoryKinds) {
    const Bytes growth = usage[kind] - sharing.usage[kind];
    if (growth < 0_B) {
      decrease_overlap(kind, std::min(0_B - growth, sharing.get_shareable_size(kind)));
      if (kind != MemoryKind::swapped) delta_.released -= growth;
      continue;
    }
    if (kind != MemoryKind::swapped) delta_.gained += growth;
    if (kind == MemoryKind::anonymous) {
      // New anonymous pages are the process's own, unless they come back from swap.
      const Bytes restored = sharing.has_relatives ? std::clamp(swapped_in, 0_B, growth) : 0_B;
      sharing.inherited += restored;
      increase_overlap(kind, {0_B, restored});
      // Huge pages let a process grow with few faults, which hides the faults that copy.
      unverified_overlap_ += std::min(growth, sharing.inherited) / 8;
    } else if (kind != MemoryKind::swapped || sharing.has_relatives) {
      increase_overlap(kind, {0_B, growth});
    }
  }
  const Bytes copied = std::clamp(sharing.inherited - sharing.copied, 0_B, unexplained);
  sharing.copied += copied;
  decrease_overlap(MemoryKind::anonymous, copied);
  suspected_copies_ += copied;
  delta_.gained += copied;
  sharing.usage = usage;
  sharing.inherited = std::min(sharing.inherited, usage[MemoryKind::anonymous]);
}

void MemoryFootprint::remove_image(ProcessSharing& sharing, Bytes unexplained) {
  const Bytes inherited = sharing.inherited;
  update_process(sharing, {}, unexplained);
  sharing.inherited = inherited;
}

void MemoryFootprint::accumulate_process(const ProcessSharing& sharing) {
  for (const MemoryKind kind : kMemoryKinds) {
    const Bytes shareable = sharing.get_shareable_size(kind);
    pending_sums_.usage[kind] += sharing.usage[kind];
    pending_sums_.shareable[kind] += shareable;
    pending_sums_.largest_shareable[kind] =
        std::max(pending_sums_.largest_shareable[kind], shareable);
  }
}

RssDelta MemoryFootprint::finish_sample() {
  sums_ = std::exchange(pending_sums_, {});
  update_total();
  return std::exchange(delta_, {});
}

void MemoryFootprint::update_total() {
  for (const MemoryKind kind : kMemoryKinds) {
    // The pages of the largest sharer are distinct from each other.
    const Bytes max_overlap = sums_.shareable[kind] - sums_.largest_shareable[kind];
    ByteBounds& overlap = overlap_[kind];
    overlap.high = std::clamp(overlap.high, 0_B, max_overlap);
    overlap.low = std::clamp(overlap.low, 0_B, overlap.high);
    total_[kind] = {sums_.usage[kind] - overlap.high, sums_.usage[kind] - overlap.low};
  }
  suspected_copies_ =
      std::min(suspected_copies_, overlap_[MemoryKind::anonymous].get_bounds_width());
  unverified_overlap_ = std::min(unverified_overlap_, overlap_[MemoryKind::anonymous].low);
}

void MemoryFootprint::begin_scan() {
  max_decrease_since_scan_ = max_increase_since_scan_ = {};
  suspected_copies_ = unverified_overlap_ = 0_B;
}

void MemoryFootprint::apply_scan(const MemoryBounds& overlap) {
  for (const MemoryKind kind : kMemoryKinds) {
    ByteBounds scanned{overlap[kind].low - max_decrease_since_scan_[kind],
                       overlap[kind].high + max_increase_since_scan_[kind]};
    // A scan that processes exit during is less precise than the tracked bounds. Where the two
    // disagree, the scan is right.
    const ByteBounds tracked = overlap_[kind];
    if (tracked.low <= scanned.high && scanned.low <= tracked.high) {
      if (kind == MemoryKind::anonymous) {
        unverified_overlap_ += get_memory_increase(scanned.low, tracked.low);
      }
      scanned = {std::max(scanned.low, tracked.low), std::min(scanned.high, tracked.high)};
    }
    overlap_[kind] = scanned;
  }
  update_total();
}

}  // namespace pbsmem
