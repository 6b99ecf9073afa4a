// Reads from smaps what a job's processes share. That costs 15 ms per GiB and blocks their mmap
// calls meanwhile, so a scan is made only when it can change a result.
#pragma once

#include <optional>
#include <vector>

#include "kernel/procfs.hpp"
#include "monitor/footprint.hpp"
#include "monitor/sample_interval.hpp"

namespace pbsmem {

struct SmapsScanTarget {
  pid_t pid = 0;
  pid_t thread_id = 0;
  ProcessSharing sharing;
};

struct ScannedProcess {
  pid_t pid = 0;
  Bytes inherited;
  std::optional<Bytes> shared;  ///< only where status lacks RssShmem
};

struct SmapsScan {
  MemoryBounds overlap;
  ByteBounds swapped_shared;
  std::vector<ScannedProcess> processes;
  Seconds cost{};
};

/// Skips processes, least shared first, while their summed shareable memory is at most `max_error`.
/// Can block indefinitely.
SmapsScan scan_smaps(const ProcFs& proc, std::vector<SmapsScanTarget> targets, Bytes max_error);

inline Seconds estimate_scan_cost(int process_count, Bytes summed_rss) {
  return 50us * process_count + 15ms * (summed_rss / 1_GiB);
}

/// What a scan could resolve.
struct ScanUncertainty {
  Bytes threshold;           ///< smaller differences are ignored
  Bytes peak_excess;         ///< the most by which the true total can exceed a recorded peak
  Bytes width;               ///< of the bounds, due to forks, exits and shared mappings
  Bytes suspected_copies;    ///< further width, due to page faults
  Bytes unverified_overlap;  ///< by which the bounds themselves can be too low
  Bytes change;              ///< since the previous sample
  Bytes possibly_swapped;    ///< shared memory, whose swapping no sample shows
  bool is_allowance_undecided = false;
  Seconds estimated_cost{};
};

/// Decides when to scan. The CPU budget delays a scan, but never prevents one. Pure.
class SmapsScanScheduler {
 public:
  /// Call it whenever the processes were read.
  bool should_start_scan(Instant now, const ScanUncertainty& uncertainty, bool is_scan_running);
  /// A scan is needed, and waits for the job to stop changing.
  bool is_scan_deferred() const { return is_deferred_; }
  /// A scan is needed, and is deferred or waits for the pause after the previous one.
  bool is_scan_pending() const { return needed_since_.has_value(); }
  void record_scan(Instant now, Seconds cost, bool raised_lower_bound);
  /// Earlier scans do not cover newly forked processes.
  void reset_backoff();

 private:
  TokenBucket budget_{300ms, 0.002};
  std::optional<Instant> needed_since_;
  bool is_deferred_ = false;
  Instant last_change_;
  Instant last_scan_end_;
  Seconds last_cost_{};
  Bytes change_since_scan_;
  Bytes suspected_copies_at_start_;
  int ineffective_scan_count_ = 0;
  Bytes max_refuted_copies_;
};

}  // namespace pbsmem
