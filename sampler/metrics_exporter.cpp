#include "sampler/metrics_exporter.hpp"

#include <unistd.h>

#include <ctime>
#include <mutex>

#include "base/environment.hpp"
#include "render/metrics.hpp"
#include "store/ledger.hpp"

namespace pbsmem {

struct MetricsExporter::SharedState {
  double measure_cpu_share() {
    const Seconds cpu_time(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
    const Instant now = Clock::now();
    const Seconds interval = std::max<Seconds>(now - std::exchange(last_export, now), 1s);
    return (cpu_time - std::exchange(last_cpu_time, cpu_time)) / interval;
  }

  std::mutex mutex;
  bool has_exited = false;
  std::filesystem::path written_path;
  Instant last_export = Clock::now();
  Seconds last_cpu_time{};
};

MetricsExporter::MetricsExporter(const SamplerContext& context)
    : context_(context), shared_(std::make_shared<SharedState>()), node_name_(get_host_name()) {}

/// The task returns an error message, or an empty string.
std::function<std::string()> MetricsExporter::make_export_task(std::vector<JobStatus> jobs,
                                                               const ConfigFile& config_file,
                                                               bool is_running) {
  return [shared = shared_, path = path_, state_directory = context_.store.get_path(),
          jobs = std::move(jobs), error_count = config_file.get_errors().size(),
          is_running]() -> std::string {
    const std::lock_guard lock(shared->mutex);
    if (shared->has_exited) return "";
    shared->has_exited = !is_running;
    // The previous path would otherwise export its jobs indefinitely.
    if (const auto previous = std::exchange(shared->written_path, path); previous != path) {
      unlink(previous.c_str());
    }
    if (path.empty()) return "";
    try {
      const SamplerMetrics health{is_running,
                                  get_wall_time(),
                                  is_running ? shared->measure_cpu_share() : 0,
                                  count_spooled_ledger_lines(state_directory),
                                  count_quarantined_files(state_directory),
                                  error_count};
      replace_file(path, render_metrics(jobs, read_counters(state_directory), health), 0644);
      return "";
    } catch (const std::exception& error) {
      return std::string("metrics_file: ") + error.what();
    }
  };
}

void MetricsExporter::export_metrics_if_due(const MonitoredJobs& jobs,
                                            const ConfigFile& config_file, Instant now) {
  if (is_exporting_ || now < next_export_) return;
  // Slightly short, so that the wake-up for each file poll finds it due.
  next_export_ = now + context_.timeouts.file_poll * 9 / 10;
  if (!jobs.empty()) node_name_ = jobs.front()->get_job().node;
  const auto previous_path =
      std::exchange(path_, config_file.resolve_config(node_name_).metrics_file);
  if (path_.empty() && previous_path.empty()) return;
  is_exporting_ = true;
  context_.monitor.get_thread_pool().submit_task(
      make_export_task(list_job_statuses(jobs, 0, now), config_file, true),
      [this](const std::optional<std::string>& error) {
        is_exporting_ = false;
        if (!error || *error == std::exchange(last_error_, *error)) return;
        if (!error->empty()) context_.log_warning(*error);
      });
}

void MetricsExporter::export_final_metrics(const ConfigFile& config_file) {
  const std::string error = make_export_task({}, config_file, false)();
  if (!error.empty()) log_message(Severity::warning, error);
}

}  // namespace pbsmem
