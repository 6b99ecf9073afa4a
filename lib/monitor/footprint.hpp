// Bounds on the memory of a set of processes, with shared pages counted once. Pure.
//
// The plain sum over processes is known at every sample, so only the overlap in that sum is
// tracked. Private growth leaves the overlap unchanged; other changes widen its bounds until an
// smaps scan.
#pragma once

#include "monitor/memory_usage.hpp"

namespace pbsmem {

/// One process's contribution to a footprint.
struct ProcessSharing {
  MemoryUsage usage;
  Bytes inherited;  ///< upper bound on its copy-on-write anonymous memory
  Bytes copied;     ///< upper bound on the part of `inherited` copied since the last scan
  bool has_relatives = false;

  /// It forked, with at most `anonymous` resident.
  void record_fork(Bytes anonymous);
  /// Upper bound on the memory of `kind` that another process also maps.
  Bytes get_shareable_size(MemoryKind kind) const;
};

/// Upper bounds on the change of the resident total between two samples.
struct RssDelta {
  Bytes gained;
  Bytes released;
};

class MemoryFootprint {
 public:
  /// `inherited` is the part of the process's anonymous memory that a relative also maps.
  void add_process(ProcessSharing& sharing, const MemoryUsage& usage, ByteBounds inherited);
  /// `unexplained` is the memory that it faulted in without growing. An exit has empty `usage`.
  void update_process(ProcessSharing& sharing, const MemoryUsage& usage, Bytes unexplained);
  /// As an exit, but keeps `inherited`, which a fork of the new image may have raised already.
  void remove_image(ProcessSharing& sharing, Bytes unexplained);

  /// To end a sample, call accumulate_process() for every process, then finish_sample().
  void accumulate_process(const ProcessSharing& sharing);
  RssDelta finish_sample();

  const MemoryBounds& get_total() const { return total_; }

  /// Changes between these two calls widen the bounds that the scan yields.
  void begin_scan();
  void apply_scan(const MemoryBounds& overlap);

  /// The part of the bounds' width that is due only to page faults, most of which copy nothing.
  Bytes get_unverified_cow_size() const { return suspected_copies_; }
  /// The most that page faults can still copy.
  Bytes get_max_cow_size() const { return overlap_[MemoryKind::anonymous].high; }
  /// Overlap that was inferred from a fault count, which transparent huge pages can overstate.
  Bytes get_unverified_overlap() const { return unverified_overlap_; }

 private:
  struct UsageSums {
    MemoryUsage usage;
    MemoryUsage shareable;
    MemoryUsage largest_shareable;
  };

  void increase_overlap(MemoryKind kind, ByteBounds increase);
  void decrease_overlap(MemoryKind kind, Bytes max_decrease);
  void update_total();

  MemoryBounds overlap_;
  MemoryUsage max_decrease_since_scan_;
  MemoryUsage max_increase_since_scan_;
  UsageSums pending_sums_;
  UsageSums sums_;
  MemoryBounds total_;
  RssDelta delta_;
  Bytes suspected_copies_;
  Bytes unverified_overlap_;
};

}  // namespace pbsmem
