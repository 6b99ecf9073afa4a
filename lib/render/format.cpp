#include "render/format.hpp"

#include <fmt/format.h>

#include <cmath>
#include <csignal>

#include "base/text.hpp"

namespace pbsmem {

std::string format_name_list(const std::vector<std::string>& names) {
  const std::size_t listed_count = names.size() > 4 ? 3 : names.size();
  std::string text;
  for (std::size_t i = 0; i < listed_count; ++i) {
    text += (i == 0 ? "" : i + 1 == names.size() ? " and " : ", ") + format_display_name(names[i]);
  }
  return listed_count == names.size()
             ? text
             : fmt::format("{} and {} more", text, names.size() - listed_count);
}

std::string format_percent(Bytes size, Bytes total) {
  const double percent = std::floor(100 * (size / std::max(total, 1_B)) + 1e-9);
  return percent < 1 ? "under 1%" : fmt::format("{:.0f}%", percent);
}

std::string get_signal_name(int signal) {
  switch (signal) {
    case SIGHUP: return "SIGHUP";
    case SIGINT: return "SIGINT";
    case SIGQUIT: return "SIGQUIT";
    case SIGTRAP: return "SIGTRAP";
    case SIGUSR1: return "SIGUSR1";
    case SIGUSR2: return "SIGUSR2";
    case SIGALRM: return "SIGALRM";
    case SIGILL: return "SIGILL";
    case SIGABRT: return "SIGABRT";
    case SIGBUS: return "SIGBUS";
    case SIGFPE: return "SIGFPE";
    case SIGKILL: return "SIGKILL";
    case SIGSEGV: return "SIGSEGV";
    case SIGPIPE: return "SIGPIPE";
    case SIGTERM: return "SIGTERM";
    case SIGXCPU: return "SIGXCPU";
    case SIGXFSZ: return "SIGXFSZ";
    default: return fmt::format("signal {}", signal);
  }
}

std::string format_node_suffix(const Record& record, const NodeReport& node) {
  return record.nodes.size() > 1 ? " on " + format_display_name(node.name) : "";
}

std::string format_peak(const Peaks& peaks) {
  if (!peaks.rss) return "not measured";
  return (peaks.at_least ? "at least " : "") + format_bytes(*peaks.rss);
}

std::string format_axis_time(Seconds end, double fraction) {
  return end < 10s ? fmt::format("{:.{}f} s", end.count() * fraction, end < 1s ? 2 : 1)
                   : format_hms(end * fraction);
}

std::string format_peak_phrase(const Peaks& peaks) {
  return (peaks.at_least ? "reached " : "peaked at ") + format_peak(peaks);
}

std::string format_resource(std::string_view resource, Bytes size) {
  return fmt::format("{}={}", resource, format_qsub_size(size));
}

std::string format_limit(const LimitUsage& usage) {
  if (!usage.resource.empty()) return format_resource(usage.resource, usage.requested);
  return fmt::format("{} (ulimit -{})", format_bytes(usage.limit), usage.is_data_limit ? 'd' : 'v');
}

std::string format_limit_usage(const LimitUsage& usage) {
  return usage.is_data_limit ? "a data segment of " + format_bytes(usage.used)
                             : format_bytes(usage.used) + " mapped";
}

std::string format_program_name(std::string_view program) {
  return program.empty() ? "a process" : format_display_name(program);
}

}  // namespace pbsmem
