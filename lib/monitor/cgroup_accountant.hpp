// Bounds a job's memory by its cgroup's high-water mark, less page cache and kernel memory.
//
// The processes supply mapped files and huge pages, a floor where page cache masks the mark, and a
// ceiling where short-lived page cache raised it. While the job has memory that the cgroup does not
// report (swap, or pages from outside it), the result is the process accountant's.
#pragma once

#include "kernel/cgroup.hpp"
#include "monitor/process_accountant.hpp"

namespace pbsmem {

class CgroupAccountant final : public MemoryAccountant {
 public:
  /// `initial` is the cgroup's usage now. `upper_bound` covers the job up to its last sample.
  CgroupAccountant(MemoryCgroup cgroup, const CgroupUsage& initial,
                   ProcessAccountant& process_accountant, Bytes upper_bound);

  bool start_sample() override;
  MemorySample finish_sample(ProcessSet* processes) override;
  bool needs_polling() const override { return !is_complete_ || is_mark_masked_; }
  ScanUncertainty get_scan_uncertainty(const Peaks& peaks,
                                       std::optional<Bytes> allowance) const override;

  /// Whether the cgroup reports all of the job's anonymous and shared memory.
  bool is_complete() const { return is_complete_; }
  /// `uncharged` was allocated before the process was moved, and stays charged elsewhere.
  void record_attached_process(pid_t pid, Bytes uncharged) { uncharged_by_pid_[pid] = uncharged; }
  void record_external_process() { has_external_process_ = true; }
  /// The node's mapped files. Mapping a file that is cached already does not change the cgroup.
  void record_node_mapped_size(Bytes size);
  /// Since the processes were last read.
  Bytes get_node_mapped_growth() const { return node_mapped_growth_; }
  const MemoryCgroup& get_cgroup() const { return cgroup_; }

 private:
  /// The maximum of anonymous plus shared memory since the previous sample.
  struct IntervalPeak {
    Bytes sampled;   ///< in a reading
    Bytes estimate;  ///< the mark less the most other memory; too high after transient page cache
    Bytes high;      ///< the mark less the least other memory; kMaxSize without a mark
  };

  void add_reading(const std::optional<CgroupUsage>& reading);
  bool has_unreported_memory(const ProcessSet& processes);
  ByteBounds bound_mapped_files(const ProcessSet& processes);
  void merge_process_totals(const ProcessSet& processes, const MemorySample& by_processes);
  void fall_back_to_processes(const MemorySample& by_processes);
  void add_charged_peak(Bytes low, Bytes high, const MemoryBounds& previous_total);

  MemoryCgroup cgroup_;
  ProcessAccountant& process_accountant_;
  std::optional<CgroupUsage> usage_;  ///< absent once the cgroup is unreadable
  IntervalPeak interval_;
  MemorySample sample_;
  UpperBoundTracker upper_bound_;
  Bytes fallback_upper_bound_;
  Bytes charged_peak_;
  Bytes resident_peak_;
  Bytes charged_before_read_;  ///< in this sample, before the processes were read
  Bytes shared_before_read_;

  ByteBounds charged_at_process_read_;
  ByteBounds shared_since_process_read_;
  Bytes shared_at_process_read_;
  Bytes max_charged_since_scan_;

  std::optional<Bytes> node_mapped_size_;
  Bytes node_mapped_growth_;
  Bytes summed_file_size_;       ///< of the processes, at their last read
  Bytes unmatched_file_growth_;  ///< in that read, beyond the node's growth
  Bytes distinct_file_size_;     ///< the part of the sum that the node's total grew with

  std::unordered_map<pid_t, Bytes> uncharged_by_pid_;
  bool has_external_process_ = false;
  bool is_complete_ = true;
  bool is_mark_masked_ = false;
  bool has_unbounded_interval_ = false;  ///< the job ran between its last sample and `initial`
};

}  // namespace pbsmem
