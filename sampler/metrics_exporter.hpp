// Writes the configuration's metrics_file.
#pragma once

#include "sampler/monitored_job.hpp"

namespace pbsmem {

class MetricsExporter {
 public:
  explicit MetricsExporter(const SamplerContext& context);

  /// Replaces the file on a pool thread, once in each file poll interval.
  void export_metrics_if_due(const MonitoredJobs& jobs, const ConfigFile& config_file, Instant now);
  /// Blocks. Writes the file without any job, and marks the sampler as exited.
  void export_final_metrics(const ConfigFile& config_file);

 private:
  struct SharedState;
  std::function<std::string()> make_export_task(std::vector<JobStatus> jobs,
                                                const ConfigFile& config_file, bool is_running);

  const SamplerContext& context_;
  std::shared_ptr<SharedState> shared_;
  std::string node_name_;
  std::filesystem::path path_;
  Instant next_export_;
  bool is_exporting_ = false;
  std::string last_error_;
};

}  // namespace pbsmem
