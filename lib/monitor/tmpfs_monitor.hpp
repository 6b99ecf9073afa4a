// Marks the peak of a job without a cgroup as a lower bound if it may have unmapped shared memory.
// A file's owner does not prove which job wrote it, so such memory is never added to a peak.
#pragma once

#include <optional>

#include "kernel/tmpfs_usage.hpp"
#include "monitor/process_attribution.hpp"

namespace pbsmem {

class TmpfsMonitor {
 public:
  static constexpr Bytes kNegligibleChange = 4_MiB;

  TmpfsMonitor(MonitorContext& context, const JobMonitors& jobs) : context_(context), jobs_(jobs) {}

  /// Starts a survey of tmpfs if the node's Shmem has changed since the last one, or a job may
  /// have written a file that no survey found.
  void record_node_shared_size(Instant now, Bytes size);
  /// Waits briefly for a survey that covers `job` up to `now`.
  void finish_job(JobMonitor& job, Instant now);

 private:
  bool has_shared_size_changed() const;
  bool is_scan_stale() const;
  void start_tmpfs_scan(Instant now);
  static void record_unmeasured_tmpfs(JobMonitor& job, std::optional<Bytes> tmpfs_size,
                                      Bytes node_shared_size);

  MonitorContext& context_;
  const JobMonitors& jobs_;
  Bytes node_shared_size_;
  std::optional<Bytes> surveyed_shared_size_;
  bool is_survey_running_ = false;
  Instant survey_start_;
  Clock::duration survey_cost_{};
};

}  // namespace pbsmem
