// Bounds on a job's memory between two samples, from high-water marks and exit records. Pure.
#pragma once

#include <utility>
#include <vector>

#include "base/time.hpp"
#include "monitor/footprint.hpp"

namespace pbsmem {

/// One process's high-water mark rose above its RSS at the previous sample.
struct RssSpike {
  Bytes rise;
  Bytes faulted;  ///< a page for each fault: covers anonymous and shared memory, not a mapped file
  MemoryUsage previous_usage;
  Bytes released;
};

/// Memory that existed at some moment of an interval, in addition to the previous sample's total.
struct TransientPeakBounds {
  Bytes low;                ///< proven by a high-water mark
  Bytes unreclaimable_low;  ///< the part of `low` that was not a mapped file
  Bytes high;               ///< in addition to RssDelta::gained
};

class TransientPeakEstimator {
 public:
  void add_spike(const RssSpike& spike) { spikes_.push_back(spike); }
  /// A process may have had up to `size` at some moment of [from, to]. `counted` is the part of it
  /// that the previous sample or RssDelta::gained already includes.
  void add_possible_usage(Bytes size, Bytes counted = 0_B, Instant from = Instant::min(),
                          Instant to = Instant::max());

  /// The lower bound is the highest single spike, less what other processes may have released. The
  /// upper bound is the largest sum over processes whose lifetimes overlapped.
  TransientPeakBounds finish_interval(const MemoryBounds& previous_total, RssDelta delta);

 private:
  std::vector<RssSpike> spikes_;
  std::vector<std::pair<Instant, Bytes>> usage_steps_;
  Bytes whole_interval_usage_;
};

}  // namespace pbsmem
