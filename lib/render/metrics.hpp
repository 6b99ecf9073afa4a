// The Prometheus text exposition format, for node_exporter's textfile collector.
#pragma once

#include <string>

#include "model/job_status.hpp"
#include "store/counters.hpp"

namespace pbsmem {

struct SamplerMetrics {
  bool is_running = true;
  WallTime update_time;
  double cpu_share = 0;  ///< of one core, since the previous update
  std::size_t spooled_line_count = 0;
  std::size_t unreadable_file_count = 0;
  std::size_t config_error_count = 0;
};

/// Every counter has a series for each of its labels, so that increase() sees its first event.
std::string render_metrics(const std::vector<JobStatus>& jobs, const EventCounters& counters,
                           const SamplerMetrics& health);

}  // namespace pbsmem
