// Bounds a job's memory from its processes' counters, exit records and smaps scans.
#pragma once

#include <unordered_map>
#include <vector>

#include "monitor/memory_accountant.hpp"
#include "monitor/transient_peaks.hpp"

namespace pbsmem {

/// What the processes did between the last two reads.
struct ProcessInterval {
  RssDelta delta;
  TransientPeakBounds transient;
  Bytes unrecorded;  ///< estimated memory of processes that left no exit record
  Bytes unrefuted;   ///< earlier page faults that may have copied pages after all
  bool has_large_fork = false;
  std::optional<bool> scan_raised_lower_bound;  ///< present if a scan was applied
};

class ProcessAccountant final : public MemoryAccountant {
 public:
  ProcessAccountant(const KernelFeatures& features, bool has_exit_records,
                    std::optional<pid_t> reaper)
      : features_(features), has_exit_records_(has_exit_records), reaper_(reaper) {}

  bool start_sample() override { return true; }
  MemorySample finish_sample(ProcessSet* processes) override;
  bool needs_polling() const override { return true; }
  ScanUncertainty get_scan_uncertainty(const Peaks& peaks,
                                       std::optional<Bytes> allowance) const override;

  SpikeTolerance get_spike_tolerance() const;
  bool needs_fault_count(pid_t pid, const ProcessEntry& entry) const;
  const ProcessInterval& get_last_interval() const { return interval_; }
  const MemorySample& get_last_sample() const { return sample_; }

  std::vector<SmapsScanTarget> begin_scan(const ProcessSet& processes);
  /// The next sample applies it.
  void submit_scan(SmapsScan scan) { submitted_scan_ = std::move(scan); }

  /// Shared memory that is charged to the job's cgroup, mapped or not.
  void set_shared_lower_bound(Bytes size) { shared_floor_ = size; }
  /// Another source has bounded the peak up to now.
  void reset_upper_bound() { upper_bound_ = {}; }
  /// Only smaps shows shared memory that went to swap.
  void record_node_swap_increase(Bytes size);
  /// The node's AnonPages, whose variation limits how much any job can have copied on write.
  void record_node_anonymous_size(Bytes size);
  /// Whether the next sample needs a current AnonPages: an older one would refute real copies.
  bool can_copy_on_write() const { return footprint_.get_max_cow_size() > 1_MiB; }

 private:
  struct ProcessAccount {
    ProcessSharing sharing;
    bool has_forked_since_scan = false;
  };
  struct ChangedProcess {
    pid_t pid = 0;
    const ProcessEntry* entry = nullptr;
    ByteBounds inherited;
  };

  void find_inherited_memory(const ProcessSet& processes, std::vector<ChangedProcess>& changed);
  Bytes get_ancestor_rss(const ProcessSet& processes, const ForkInfo& fork) const;
  void account_short_lived_process(const ProcessSet& processes, const ShortLivedProcess& process);
  void account_changed_process(const ProcessSet& processes, const ChangedProcess& changed);
  void bound_transient_usage(const ProcessSet& processes, const ChangedProcess& changed,
                             const ProcessSharing& before);
  RssDelta finalize_footprint(const ProcessSet& processes);
  void apply_scan(ProcessSet& processes, const SmapsScan& scan);
  Bytes get_false_positive_cow_size() const;
  MemoryBounds compute_total() const;

  const KernelFeatures& features_;
  bool has_exit_records_;
  std::optional<pid_t> reaper_;
  std::unordered_map<pid_t, ProcessAccount> accounts_;
  MemoryFootprint footprint_;
  TransientPeakEstimator transient_estimator_;
  UpperBoundTracker upper_bound_;
  std::optional<SmapsScan> submitted_scan_;
  MemorySample sample_;
  ProcessInterval interval_;
  ProcessTotals totals_;
  Bytes previous_growth_;
  Bytes largest_process_peak_;
  std::vector<pid_t> parents_of_exited_;  ///< in this interval, and only without exit records
  std::int64_t unrecorded_fault_count_ = 0;

  std::optional<ByteBounds> node_anonymous_range_;  ///< since the last scan began
  Bytes node_anonymous_size_;
  Bytes refuted_copies_;
  Bytes shared_floor_;
  Bytes shared_with_swapped_;  ///< at the last scan, less what was unmapped since
  Bytes possibly_swapped_;
  bool has_mapped_shared_memory_ = false;
  Bytes unclassified_;  ///< growth that is either shared memory or mapped files
  Bytes unclassified_in_scan_;
};

}  // namespace pbsmem
