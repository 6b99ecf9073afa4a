#include "render/status_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "base/text.hpp"
#include "render/explanation.hpp"
#include "render/format.hpp"
#include "render/text_table.hpp"

namespace pbsmem {
namespace {

std::string format_optional_size(std::optional<Bytes> size) {
  return size ? format_bytes(*size) : "-";
}

std::string format_measured_size(const JobStatus& job, std::optional<Bytes> size) {
  return (job.peak_is_lower_bound ? ">=" : "") + format_optional_size(size);
}

/// "40 s", "12 min", "3.5 h", "4.0 days".
std::string format_approximate_duration(Seconds duration) {
  if (duration < 2min) return fmt::format("{:.0f} s", duration / 1s);
  if (duration < 2h) return fmt::format("{:.0f} min", duration / 1min);
  if (duration < 48h) return fmt::format("{:.1f} h", duration / 1h);
  return fmt::format("{:.1f} days", duration / 24h);
}

std::string format_growth_rate(const JobStatus& job) {
  if (!job.growth_per_second) return "-";
  const double magnitude = std::abs(*job.growth_per_second);
  const bool is_slow = magnitude < static_cast<double>((1_MiB).count());
  const Bytes size = multiply_bytes_saturating(1_B, is_slow ? magnitude * 60 : magnitude);
  if (size < 1_MiB) return "flat";
  return fmt::format("{}{}/{}", *job.growth_per_second < 0 ? '-' : '+', format_bytes(size),
                     is_slow ? "min" : "s");
}

std::string format_used_share(std::optional<double> share) {
  return share ? fmt::format("{:.0f}%", std::floor(*share * 100)) : "-";
}

std::string format_nearest_limit(const JobStatus& job) {
  if (!job.nearest_limit_size) return "-";
  return fmt::format(
      "{} {}", format_bytes(*job.nearest_limit_size),
      job.nearest_limit == "address_space" ? "virtual" : sanitize_ascii(job.nearest_limit));
}

struct StatusColumn {
  const char* title;
  bool is_numeric;
  int omission_rank;  ///< in a narrow window, the highest rank is omitted first
  std::string (*format_cell)(const JobStatus&);
};

using JobStatusRef = const JobStatus&;
constexpr std::array<StatusColumn, 11> kStatusColumns{{
    {"JOB", false, 0,
     [](JobStatusRef job) { return sanitize_ascii(split_string(job.job_id + ".", '.')[0]); }},
    {"USER", false, 4, [](JobStatusRef job) { return format_display_name(job.user, 12); }},
    {"NAME", false, 8, [](JobStatusRef job) { return format_display_name(job.job_name, 16); }},
    {"MEMORY", true, 0, [](JobStatusRef job) { return format_measured_size(job, job.rss); }},
    {"PEAK", true, 5, [](JobStatusRef job) { return format_measured_size(job, job.peak_rss); }},
    {"SWAP", true, 6, [](JobStatusRef job) { return format_optional_size(job.swap); }},
    {"USED", true, 0, [](JobStatusRef job) { return format_used_share(job.limit_used_share); }},
    {"OF LIMIT", false, 7, format_nearest_limit},
    {"TREND", true, 2, format_growth_rate},
    {"TO LIMIT", true, 1,
     [](JobStatusRef job) {
       return job.time_to_limit.transform(format_approximate_duration).value_or("-");
     }},
    {"COMMAND", false, 3, [](JobStatusRef job) { return format_display_name(job.command); }},
}};

std::string format_node_line(const NodeStatus& node) {
  std::string line = fmt::format("{}: {}", sanitize_ascii(node.name),
                                 format_count(std::ssize(node.jobs), "running job"));
  if (!node.ram || !node.available) return line;
  return fmt::format("{}; {} of {} available, {} in swap", line, format_bytes(*node.available),
                     format_bytes(*node.ram), format_optional_size(node.swap_used));
}

/// The header, and then a line for each job of `nodes`.
std::vector<std::string> format_job_lines(const std::vector<NodeStatus>& nodes, int max_rank) {
  auto columns = std::views::filter(
      kStatusColumns, [max_rank](const auto& column) { return column.omission_rank <= max_rank; });
  std::vector<Table::Column> header;
  for (const StatusColumn& column : columns) header.push_back({column.title, column.is_numeric});
  TextTableLayout layout(std::move(header), 2);
  std::vector<std::vector<std::string>> rows;
  for (const NodeStatus& node : nodes) {
    for (const JobStatus& job : node.jobs) {
      std::vector<std::string>& cells = rows.emplace_back();
      for (const StatusColumn& column : columns) cells.push_back(column.format_cell(job));
      layout.update_column_widths(cells);
    }
  }
  std::vector lines{layout.format_header()};
  for (const auto& cells : rows) lines.push_back(layout.format_row(cells));
  for (std::string& line : lines) line.pop_back();
  return lines;
}

}  // namespace

std::string render_status_table(std::vector<NodeStatus> nodes,
                                const std::vector<std::string>& errors, WindowSize window) {
  for (NodeStatus& node : nodes) {
    std::ranges::stable_sort(node.jobs, std::greater{}, [](const JobStatus& job) {
      return std::pair(job.limit_used_share, job.rss);
    });
  }
  std::vector<std::string> job_lines;
  for (int max_rank = kStatusColumns.size(); max_rank >= 0; --max_rank) {
    job_lines = format_job_lines(nodes, max_rank);
    if (std::ranges::max(job_lines, {}, &std::string::size).size() <= window.column_count) break;
  }

  std::vector<std::string> lines;
  lines.reserve(errors.size());
  for (const std::string& error : errors) lines.push_back(sanitize_ascii(error));
  if (nodes.empty() && errors.empty()) lines.emplace_back("No running jobs.");
  auto next_job_line = job_lines.begin() + 1;
  for (const NodeStatus& node : nodes) {
    if (&node != nodes.data()) lines.emplace_back();
    lines.push_back(format_node_line(node));
    if (!node.jobs.empty()) lines.push_back(job_lines.front());
    lines.insert(lines.end(), next_job_line, next_job_line + std::ssize(node.jobs));
    next_job_line += std::ssize(node.jobs);
  }
  if (const std::size_t row_count = std::max<std::size_t>(window.row_count, 1);
      lines.size() > row_count) {
    lines[row_count - 1] = fmt::format("... and {} more lines", lines.size() - row_count + 1);
    lines.resize(row_count);
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, window.column_count) + '\n';
  return text;
}

std::string format_limit_alert(const JobStatus& job, const LimitStatus& limit) {
  const char* description = limit.name == "address_space" ? "per-process limit on virtual memory"
                            : limit.name == "data"        ? "per-process limit on data"
                            : limit.name == "request"     ? "memory request"
                                                          : "memory allowance";
  std::string text =
      fmt::format("Job {} is at {} of its {} on {}: {} of {}.", sanitize_ascii(job.job_id),
                  format_used_share(limit.get_used_share()), description, sanitize_ascii(job.node),
                  format_bytes(limit.used), format_bytes(limit.size));
  if (limit.time_to_limit && limit.used < limit.size) {
    text += fmt::format(" At its current growth rate it reaches that in about {}.",
                        format_approximate_duration(*limit.time_to_limit));
  }
  if (job.command.empty()) return text;
  return fmt::format("{} Its largest process is {}.", text, format_display_name(job.command));
}

void explain_running_job(Record& record) {
  explain_job(record);
  std::erase_if(record.notes, [](const Note& note) { return note.code == "no_epilogue"; });
  record.notes.push_back({"running", "The job is still running, so its peak may rise."});
  if (record.verdict == Verdict::fit || record.verdict == Verdict::asked_too_much ||
      record.verdict == Verdict::failed_other) {
    record.verdict = Verdict::fit;
    record.explanation.clear();
    record.suggested_request.reset();
    record.recommendation = {};
  }
  record.explanation.insert(
      record.explanation.begin(),
      fmt::format("Still running after {}. The peak so far is {}.",
                  format_hms(record.walltime.value_or(0s)), format_peak(record.peaks)));
}

}  // namespace pbsmem
