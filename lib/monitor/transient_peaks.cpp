#include "monitor/transient_peaks.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {

void TransientPeakEstimator::add_possible_usage(Bytes size, Bytes counted, Instant from,
                                                Instant to) {
  whole_interval_usage_ -= counted;
  if (from == Instant::min() && to == Instant::max()) {
    whole_interval_usage_ += size;
    return;
  }
  usage_steps_.emplace_back(from, size);
  usage_steps_.emplace_back(std::max(from + 1ns, to), 0_B - size);
}

TransientPeakBounds TransientPeakEstimator::finish_interval(const MemoryBounds& previous_total,
                                                            RssDelta delta) {
  TransientPeakBounds bounds;
  for (const RssSpike& spike : std::exchange(spikes_, {})) {
    // The rise may be pages that the job had already, mapped once more.
    const auto get_usage_of_others = [&](MemoryKind kind) {
      return std::max(0_B, previous_total[kind].low - spike.previous_usage[kind]);
    };
    const Bytes double_counted =
        std::max(0_B, delta.released - spike.released) + get_usage_of_others(MemoryKind::shared);
    const Bytes faulted = std::min(spike.rise, spike.faulted) -
                          get_usage_of_others(MemoryKind::file) / 16 - double_counted;
    bounds.unreclaimable_low = std::max(bounds.unreclaimable_low, faulted);
    bounds.low = std::max(
        {bounds.low, faulted, spike.rise - get_usage_of_others(MemoryKind::file) - double_counted});
  }
  auto steps = std::exchange(usage_steps_, {});
  std::ranges::sort(steps);
  Bytes concurrent_usage;
  for (const auto& [at, step] : steps)
    bounds.high = std::max(bounds.high, concurrent_usage += step);
  bounds.high += std::exchange(whole_interval_usage_, 0_B);
  return bounds;
}

}  // namespace pbsmem
