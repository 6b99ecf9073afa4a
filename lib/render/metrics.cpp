#include "render/metrics.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <iterator>
#include <utility>

#include "base/text.hpp"
#include "model/record.hpp"
#include "policy/alert.hpp"

namespace pbsmem {
namespace {

std::string escape_label_value(std::string_view text) {
  std::string escaped = sanitize_ascii(text);
  boost::replace_all(escaped, "\\", "\\\\");
  boost::replace_all(escaped, "\"", "\\\"");
  return escaped;
}

class MetricsWriter {
 public:
  /// The following samples belong to the metric pbsmem_`name`.
  void start_metric(std::string_view name, std::string_view help) {
    name_ = name;
    fmt::format_to(std::back_inserter(text_), "# HELP pbsmem_{0} {1}\n# TYPE pbsmem_{0} {2}\n",
                   name, help, name.ends_with("_total") ? "counter" : "gauge");
  }
  void add_sample(std::string_view labels, auto value) {
    if (labels.empty()) {
      fmt::format_to(std::back_inserter(text_), "pbsmem_{} {}\n", name_, value);
    } else {
      fmt::format_to(std::back_inserter(text_), "pbsmem_{}{{{}}} {}\n", name_, labels, value);
    }
  }
  void add_sample(std::string_view labels, Bytes size) { add_sample(labels, size.count()); }
  void add_sample(std::string_view labels, Seconds time) { add_sample(labels, time.count()); }
  /// An unknown value has no series.
  template <class Value>
  void add_sample(std::string_view labels, const std::optional<Value>& value) {
    if (value) add_sample(labels, *value);
  }
  std::string get_text() const { return fmt::to_string(text_); }

 private:
  fmt::memory_buffer text_;
  std::string_view name_;
};

void write_job_metrics(MetricsWriter& writer, const std::vector<JobStatus>& jobs) {
  // Prometheus reserves the label "job".
  std::vector<std::string> labels;
  labels.reserve(jobs.size());
  for (const JobStatus& job : jobs) {
    labels.push_back(fmt::format(R"(job_id="{}",user="{}",queue="{}")",
                                 escape_label_value(job.job_id), escape_label_value(job.user),
                                 escape_label_value(job.queue)));
  }
  const auto write_metric = [&](std::string_view name, std::string_view help, auto member) {
    writer.start_metric(name, help);
    for (std::size_t i = 0; i < jobs.size(); ++i) writer.add_sample(labels[i], jobs[i].*member);
  };
  write_metric("job_memory_bytes", "Resident memory of the job on this node.", &JobStatus::rss);
  write_metric("job_peak_memory_bytes", "Peak resident memory so far.", &JobStatus::peak_rss);
  writer.start_metric("job_peak_is_lower_bound", "1 if some of the job's memory went unmeasured.");
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (jobs[i].peak_rss) writer.add_sample(labels[i], jobs[i].peak_is_lower_bound ? 1 : 0);
  }
  write_metric("job_swap_bytes", "Memory of the job in swap.", &JobStatus::swap);
  write_metric("job_limit_used_ratio", "Used share of the job's nearest limit.",
               &JobStatus::limit_used_share);
  write_metric("job_time_to_limit_seconds", "Time to a limit, while the job grows steadily.",
               &JobStatus::time_to_limit);

  writer.start_metric("job_request_bytes", "This node's share of the job's mem or pmem.");
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    for (const LimitStatus& limit : jobs[i].limits) {
      if (limit.name == "request") writer.add_sample(labels[i], limit.size);
    }
  }
  writer.start_metric("job_limit_bytes", "A per-process limit, or the policy's allowance.");
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    for (const LimitStatus& limit : jobs[i].limits) {
      if (limit.name == "request") continue;
      writer.add_sample(fmt::format(R"({},limit="{}")", labels[i], limit.name), limit.size);
    }
  }
}

void write_counter_metrics(MetricsWriter& writer, const EventCounters& counters) {
  const auto write_counter = [&](CounterFamily family, std::string_view label_name,
                                 std::string_view label) {
    const auto counter = counters.find(get_counter_key(family, label));
    writer.add_sample(label.empty() ? "" : fmt::format(R"({}="{}")", label_name, label),
                      counter == counters.end() ? 0 : counter->second);
  };
  writer.start_metric("jobs_finished_total", "Finished jobs whose first node was this one.");
  for (int verdict = 0; verdict <= std::to_underlying(Verdict::unmeasured); ++verdict) {
    write_counter(CounterFamily::verdict, "verdict",
                  get_verdict_name(static_cast<Verdict>(verdict)));
  }
  writer.start_metric("policy_actions_total", "Breaches that the policy acted on.");
  for (const char* action : {"audit", "warn", "kill"}) {
    write_counter(CounterFamily::policy_action, "action", action);
  }
  writer.start_metric("alerts_total", "Alerts that were raised for users.");
  for (const std::string_view kind : {kNearLimitAlert, kProjectedLimitAlert, kStalledAlert}) {
    write_counter(CounterFamily::alert, "kind", kind);
  }
  writer.start_metric("sampler_restarts_total", "Restarts of the worker after a crash or stall.");
  write_counter(CounterFamily::worker_restart, "", "");
}

}  // namespace

std::string render_metrics(const std::vector<JobStatus>& jobs, const EventCounters& counters,
                           const SamplerMetrics& health) {
  MetricsWriter writer;
  write_job_metrics(writer, jobs);
  write_counter_metrics(writer, counters);
  const auto write_scalar = [&writer](std::string_view name, std::string_view help, auto value) {
    writer.start_metric(name, help);
    writer.add_sample("", value);
  };
  write_scalar("jobs_running", "Jobs that run on this node.", jobs.size());
  write_scalar("sampler_running", "0 after the sampler has exited, as it does while idle.",
               health.is_running ? 1 : 0);
  write_scalar("sampler_last_update_timestamp_seconds", "When this file was written.",
               health.update_time.time_since_epoch().count());
  write_scalar("sampler_cpu_usage_ratio", "Share of one core since the previous update.",
               health.cpu_share);
  write_scalar("ledger_spooled_lines", "Ledger lines that await a writable ledger.",
               health.spooled_line_count);
  write_scalar("unreadable_files", "Quarantined checkpoints and spool files.",
               health.unreadable_file_count);
  write_scalar("config_errors", "Errors in the configuration file.", health.config_error_count);
  return writer.get_text();
}

}  // namespace pbsmem
