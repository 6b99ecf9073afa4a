// Reduces samples to peaks, a mean and a timeline. Pure.
#pragma once

#include <vector>

#include "monitor/memory_accountant.hpp"
#include "monitor/program_stats.hpp"
#include "monitor/timeline.hpp"

namespace pbsmem {

class PeakTracker {
 public:
  /// Continues `resumed`, which covers the job up to `resumed_until`.
  explicit PeakTracker(Measurement resumed = {}, Seconds resumed_until = {});

  void add_sample(Seconds elapsed, const MemorySample& sample, const ProcessTotals& totals);
  void record_process_sizes(const ProcessName& name, Bytes rss, Bytes vmem,
                            std::optional<Bytes> data);
  /// Some process of the job had this RSS, at an unknown time.
  void record_process_peak(Bytes rss);
  /// The job may have had `size` in addition to the last sample, which no upper bound covers.
  void record_unmeasured_memory(Bytes size);
  /// The job may have held `rss` in all.
  void record_unmeasured_peak(Bytes rss);
  /// Memory of unknown size may have been missed.
  void mark_as_lower_bound() { measurement_.peaks.at_least = is_unbounded_ = true; }
  void add_gap(SamplingGap gap);

  ProgramStatsTable& get_program_stats() { return program_stats_; }
  /// For the fields that are set directly, such as the OOM evidence.
  Measurement& get_partial_measurement() { return measurement_; }
  const Peaks& get_peaks() const { return measurement_.peaks; }
  /// The `at_least` that build_measurement() would set.
  bool is_peak_lower_bound() const;

  Measurement build_measurement(const std::vector<NamedProcess>& running_processes) const;

 private:
  void update_max_usage(Bytes rss, Bytes unreclaimable);

  Measurement measurement_;
  Timeline timeline_;
  ProgramStatsTable program_stats_;
  MemorySample sample_;
  ProcessTotals totals_;
  Seconds elapsed_{};
  double byte_seconds_ = 0;
  Seconds time_with_processes_{};
  Seconds sampled_time_{};
  std::int64_t sample_count_ = 0;
  bool is_unbounded_ = false;  ///< no upper bound is known
  Bytes resumed_upper_bound_;
  Bytes unmeasured_peak_;
};

}  // namespace pbsmem
