// The interface that turns readings into bounds on a job's memory.
#pragma once

#include <algorithm>
#include <optional>

#include "model/measurement.hpp"
#include "monitor/process_set.hpp"
#include "monitor/smaps_scan.hpp"

namespace pbsmem {

/// A job's memory at one sample, and since the previous one.
struct MemorySample {
  MemoryBounds total;
  Bytes peak_rss;            ///< lower bound on the maximum since the previous sample
  Bytes peak_unreclaimable;  ///< likewise
  Bytes growth;              ///< since the previous sample, at most
  /// Upper bound on the job's peak so far, for the processes that were sampled or left a record.
  Bytes upper_bound;
  bool is_upper_bound_complete = true;  ///< no other process can have existed in this interval
  Bytes unrecorded_peak;  ///< an estimate of the total that includes such other processes
  Bytes page_tables;
  bool are_kinds_known = true;  ///< otherwise some of the mapped files may be shared memory
};

class MemoryAccountant {
 public:
  virtual ~MemoryAccountant() = default;

  /// Returns whether this sample needs the processes to be read.
  virtual bool start_sample() = 0;
  /// `processes` is null if they were not read, and otherwise has finished its reading.
  virtual MemorySample finish_sample(ProcessSet* processes) = 0;
  /// Whether accuracy currently depends on how often the processes are read.
  virtual bool needs_polling() const = 0;
  /// Call it after a sample that read the processes.
  virtual ScanUncertainty get_scan_uncertainty(const Peaks& peaks,
                                               std::optional<Bytes> allowance) const = 0;
};

/// An upper bound on a peak, whose part since the last smaps scan the next scan can lower.
class UpperBoundTracker {
 public:
  /// `transient` is the part of `high` that neither adjacent sample contains.
  void add_interval(Bytes high, Bytes released, Bytes transient) {
    pending_high_ = std::max(pending_high_, high);
    released_ += released;
    max_transient_ = std::max(max_transient_, transient);
  }
  /// Memory that existed since the last scan either still exists, or was released or transient.
  void apply_scan(Bytes current_high) {
    update_upper_bound(std::min(pending_high_, current_high + released_ + max_transient_));
    pending_high_ = current_high;
    released_ = max_transient_ = 0_B;
  }
  void update_upper_bound(Bytes high) { confirmed_high_ = std::max(confirmed_high_, high); }
  Bytes get_bound() const { return std::max(confirmed_high_, pending_high_); }

 private:
  Bytes confirmed_high_;
  Bytes pending_high_;
  Bytes released_;
  Bytes max_transient_;
};

}  // namespace pbsmem
