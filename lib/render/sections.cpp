#include "render/sections.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "diagnosis/job_outcome.hpp"
#include "render/format.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

std::string format_optional_size(std::optional<Bytes> size, const char* fallback) {
  return size ? format_bytes(*size) : fallback;
}

std::string join_nonempty_strings(std::vector<std::string> items) {
  std::erase(items, "");
  return fmt::to_string(fmt::join(items, ", "));
}

std::string format_job_summary(const Record& record) {
  const std::size_t nodes = record.nodes.size();
  return join_nonempty_strings(
      {format_display_name(record.job_name),
       record.queue.empty() ? "" : "queue " + format_display_name(record.queue),
       nodes == 1 ? format_display_name(record.nodes.front().name)
                  : format_count(static_cast<std::int64_t>(nodes), "node"),
       record.cores ? format_count(*record.cores, "core") : "",
       record.walltime ? "ran " + format_hms(*record.walltime) : "",
       record.exit_status ? fmt::format("exit {}", *record.exit_status) : ""});
}

std::string format_limits(const Record& record) {
  const ProcessLimits& limits = record.limits;
  if (!record.peaks.process_vmem && limits == ProcessLimits{}) return "not seen";
  return fmt::format("for each process: address space {}, data segment {}",
                     format_optional_size(limits.address_space, "unlimited"),
                     format_optional_size(limits.data, "unlimited"));
}

std::string format_machine(const NodeReport& node) {
  const MachineInfo& machine = node.machine;
  return join_nonempty_strings(
      {format_display_name(node.name), machine.cores ? format_count(*machine.cores, "core") : "",
       machine.ram ? format_bytes(*machine.ram) + " RAM" : "",
       machine.swap ? format_bytes(*machine.swap) + " swap" : "",
       machine.ram_per_core ? format_bytes(*machine.ram_per_core) + " allowed a core" : "",
       machine.kernel.empty() ? "" : "Linux " + format_display_name(machine.kernel)});
}

std::string format_sampling(const Measurement& measured) {
  if (!measured.interval) return {};
  return fmt::format("every {:.0f} ms, {} kernel process events", measured.interval->count() * 1000,
                     measured.process_events ? "with" : "without");
}

std::vector<std::string> build_node_row(const NodeReport& node) {
  const Peaks& peaks = node.measurement.peaks;
  const auto& programs = node.measurement.programs;
  return {format_display_name(node.name, 24), node.cores ? fmt::to_string(*node.cores) : "",
          !node.reported ? "not heard from"
          : peaks.rss    ? format_peak(peaks)
                         : "nothing seen",
          format_optional_size(peaks.process_rss, ""),
          programs.empty() ? "" : format_display_name(programs[0].name, 16)};
}

}  // namespace

std::string get_advice_heading(const Record& record) {
  if (std::ranges::count(record.notes, kPossibleRefusal, &Note::code) > 0) {
    return "If memory was the cause, ask for at least:";
  }
  const bool is_complete_run = record.verdict == Verdict::fit ||
                               record.verdict == Verdict::asked_too_much ||
                               (record.verdict == Verdict::used_too_much && !record.peaks.at_least);
  return is_complete_run ? "Next time, ask for:" : "Next time, ask for at least:";
}

LabeledValue build_peak_field(const Record& record) {
  const Peaks& peaks = record.peaks;
  std::string peak = format_peak(peaks);
  if (peaks.rss && peaks.rss_upper > peaks.rss->scale_bytes(1.05) &&
      format_bytes(*peaks.rss) != format_optional_size(peaks.rss_upper, "")) {
    peak += fmt::format(" (at most {})", format_optional_size(peaks.rss_upper, ""));
  }
  if (peaks.rss && record.nodes.size() > 1) {
    peak += " over all nodes";
  } else if (peaks.rss_at) {
    peak += " at " + format_hms(*peaks.rss_at);
  }
  return {"Peak memory",
          join_nonempty_strings(
              {peak, peaks.mean_rss ? "mean " + format_bytes(*peaks.mean_rss) : "",
               peaks.swap > 0_B ? "swap " + format_optional_size(peaks.swap, "") : ""})};
}

std::vector<LabeledValue> list_main_fields(const Record& record) {
  const Request& request = record.request;
  std::vector<std::string> sizes;
  for (const auto& [name, size, scope] : {std::tuple{"mem", request.mem, "the job"},
                                          {"pmem", request.pmem, "each process"},
                                          {"vmem", request.vmem, "the job"},
                                          {"pvmem", request.pvmem, "each process"}}) {
    if (size) sizes.push_back(fmt::format("{}={} for {}", name, format_qsub_size(*size), scope));
  }
  return {{"Job", format_job_summary(record)},
          build_peak_field(record),
          {"Requested", sizes.empty() ? "no memory" : join_nonempty_strings(sizes)}};
}

std::vector<LabeledValue> list_support_fields(const Record& record) {
  const Peaks& peaks = record.peaks;
  const Request& request = record.request;
  const NodeReport& node = find_largest_node(record);
  const auto format_field = [](const char* label, std::optional<Bytes> size) {
    return size ? fmt::format("{} {}", label, format_bytes(*size)) : "";
  };
  std::vector<LabeledValue> fields{
      {"Kinds", join_nonempty_strings({format_field("held", peaks.held),
                                       format_field("mapped files", peaks.mapped_file),
                                       format_field("swap", peaks.swap)})},
      {"One process", join_nonempty_strings({format_field("RSS", peaks.process_rss),
                                             format_field("virtual", peaks.process_vmem),
                                             format_field("data segment", peaks.process_data)})},
      {"Plain sums", join_nonempty_strings({format_field("RSS", peaks.summed_rss),
                                            format_field("virtual", peaks.summed_vmem),
                                            format_field("qstat shows", record.scheduler_mem)})},
      {"Limits", format_limits(record)},
      {"Layout", format_display_name(!request.select.empty()  ? "select=" + request.select
                                     : !request.nodes.empty() ? "nodes=" + request.nodes
                                                              : "",
                                     400)},
      {"User",
       join_nonempty_strings(
           {format_display_name(record.user),
            record.group.empty() ? "" : "group " + format_display_name(record.group),
            record.account.empty() ? "" : "account " + format_display_name(record.account)})},
      {"Started", record.start_time ? format_rfc3339(*record.start_time) : ""},
      {"Ended", record.end_time ? format_rfc3339(*record.end_time) : ""},
      {"Exit status", record.exit_status ? fmt::to_string(*record.exit_status) : "unknown"},
      {"Verdict", std::string(get_verdict_name(record.verdict))},
      {"Node", format_machine(node)},
      {"Scheduler", record.standalone
                        ? "none (pbsmem run)"
                        : std::string(get_adapter(record.scheduler).get_traits().display_name)},
      {"Sampled", format_sampling(node.measurement)},
      {"Refusals", is_node_traced(node)                   ? "traced"
                   : node.measurement.allocation_failures ? "traced in part"
                                                          : "not traced"},
      {"Version", record.version.empty() ? "" : "pbsmem " + format_display_name(record.version)}};
  std::erase_if(fields, [](const LabeledValue& field) { return field.value.empty(); });
  return fields;
}

std::vector<LogMatch> select_top_matches(const Record& record, std::size_t max_count) {
  // In a job that succeeded, a message is evidence only of a refusal that was or may have been.
  const bool has_succeeded =
      record.verdict == Verdict::fit || record.verdict == Verdict::asked_too_much;
  if (has_succeeded && is_job_traced(record) &&
      !std::ranges::contains(record.notes, kAllocationRefused, &Note::code)) {
    return {};
  }
  auto all = list_log_matches(record);
  std::erase_if(all, [](const LogMatch* match) {
    const auto kind = get_message_kind(*match);
    return kind == MessageKind::killed_time || kind == MessageKind::task_failed ||
           is_unrelated_error_kind(kind);
  });
  std::ranges::stable_sort(all, {}, [](const LogMatch* match) {
    return std::tuple(!match->size, get_message_kind(*match), 0_B - match->size.value_or(0_B));
  });
  std::vector<LogMatch> matches;
  for (const LogMatch* match : all) {
    if (matches.size() == max_count) break;
    if (std::ranges::count(matches, match->line, &LogMatch::line) > 0) continue;
    std::string& file = matches.emplace_back(*match).file;
    // The scheduler's spool files are gone when the user reads this.
    if (file.empty() || file.ends_with(".OU")) file = "the job's output";
    if (file.ends_with(".ER")) file = "the job's error output";
  }
  return matches;
}

Table build_program_table(const Record& record, std::size_t max_count) {
  std::map<std::string_view, ProgramStats> by_name;
  for (const NodeReport& node : record.nodes) {
    for (const ProgramStats& program : node.measurement.programs) {
      ProgramStats& all =
          by_name.try_emplace(program.name, ProgramStats{program.name}).first->second;
      all.processes += std::min<std::int64_t>(program.processes, std::int64_t{1} << 40);
      all.largest_rss = std::max(all.largest_rss, program.largest_rss);
      all.largest_vmem = std::max(all.largest_vmem, program.largest_vmem);
    }
  }
  std::vector<ProgramStats> programs;
  programs.reserve(by_name.size());
  for (auto& [name, program] : by_name) programs.push_back(std::move(program));
  std::ranges::stable_sort(programs, std::greater{}, &ProgramStats::largest_rss);

  Table table{{{"Program"}, {"Processes", true}, {"Largest RSS", true}, {"Largest virtual size"}}};
  const std::size_t listed_count = programs.size() > max_count ? max_count - 1 : programs.size();
  const auto limit = record.limits.address_space;
  for (std::size_t i = 0; i < listed_count; ++i) {
    const ProgramStats& program = programs[i];
    std::string vmem = format_bytes(program.largest_vmem);
    if (limit && program.largest_vmem >= *limit / 2 && program.largest_vmem <= *limit) {
      vmem += fmt::format(" ({} of the limit)", format_percent(program.largest_vmem, *limit));
    }
    table.rows.push_back({format_display_name(program.name, 20), fmt::to_string(program.processes),
                          format_bytes(program.largest_rss), vmem});
  }
  if (listed_count < programs.size())
    table.rows.push_back({fmt::format("({} more)", programs.size() - listed_count)});
  return table;
}

std::vector<NodeStep> select_main_steps(const Record& record, std::size_t max_count) {
  std::vector<NodeStep> steps;
  for (const NodeReport& node : record.nodes) {
    for (const JobStep& step : node.measurement.steps) steps.push_back({&node, &step});
  }
  const auto failed = find_failed_step(record);
  std::ranges::stable_sort(steps, std::greater{}, [&failed](const NodeStep& entry) {
    const auto& failures = entry.node->measurement.allocation_failures;
    const bool was_refused = failures && std::ranges::contains(*failures, entry.step->command,
                                                               &AllocationFailure::command);
    return std::tuple(failed && failed->step == *entry.step, was_refused, entry.step->peak_rss);
  });
  steps.resize(std::min(steps.size(), max_count));
  std::ranges::stable_sort(steps, {}, [](const NodeStep& entry) { return entry.step->start; });
  return steps;
}

std::string abbreviate_command(std::string_view command, std::size_t max_length) {
  if (command.size() <= max_length) return sanitize_ascii(command);
  std::vector<std::string> words;
  for (const std::string_view word : split_string(command, ' ')) {
    if (!word.starts_with("--") || word.contains('=')) {
      const std::size_t slash = word.rfind('/');
      const std::size_t start = word.substr(0, slash).find('=') + 1;
      words.push_back(slash == std::string_view::npos || slash < start + 4
                          ? std::string(word)
                          : fmt::format("{}...{}", word.substr(0, start), word.substr(slash)));
    } else if (words.empty() || words.back() != "...") {
      words.emplace_back("...");
    }
  }
  return format_display_name(fmt::to_string(fmt::join(words, " ")), max_length);
}

Table build_step_table(const Record& record, std::size_t max_count, std::size_t command_width) {
  Table table{{{"Start"}, {"Time"}, {"Largest RSS", true}, {"Exit"}, {"Command"}}};
  const auto steps = select_main_steps(record, max_count);
  if (steps.size() == 1 && steps[0].step->command == steps[0].step->program) return table;
  for (const auto& [node, step] : steps) {
    const std::string prefix = record.nodes.size() > 1 ? node->name + ": " : "";
    table.rows.push_back({format_hms(step->start),
                          step->end ? format_hms(*step->end - step->start) : "",
                          format_optional_size(step->peak_rss, ""),
                          step->signal        ? get_signal_name(*step->signal)
                          : step->exit_status ? fmt::to_string(*step->exit_status)
                                              : "",
                          abbreviate_command(prefix + step->command, command_width)});
  }
  return table;
}

Table build_node_table(const Record& record, std::size_t max_count) {
  Table table{
      {{"Node"}, {"Cores", true}, {"Peak memory", true}, {"Largest RSS", true}, {"Program"}}};
  if (record.nodes.size() <= max_count) {
    for (const NodeReport& node : record.nodes) table.rows.push_back(build_node_row(node));
    return table;
  }
  std::vector<const NodeReport*> nodes;
  nodes.reserve(record.nodes.size());
  for (const NodeReport& node : record.nodes) nodes.push_back(&node);
  std::ranges::stable_sort(nodes, std::greater{},
                           [](const NodeReport* node) { return node->measurement.peaks.rss; });
  for (std::size_t i = 0; i + 2 < max_count; ++i) table.rows.push_back(build_node_row(*nodes[i]));
  table.rows.push_back({fmt::format("({} more)", nodes.size() + 1 - max_count)});
  table.rows.push_back(build_node_row(*nodes.back()));
  return table;
}

const NodeReport& find_largest_node(const Record& record) {
  return *std::ranges::max_element(
      record.nodes, {}, [](const NodeReport& node) { return node.measurement.peaks.rss; });
}

}  // namespace pbsmem
