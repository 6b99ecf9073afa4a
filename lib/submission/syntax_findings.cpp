// The check of script_findings.hpp for text that pbsmem reads, and qsub refuses or misreads.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"
#include "submission/script_findings.hpp"

namespace pbsmem {
namespace {

constexpr std::array<std::string_view, 6> kTimeResourceNames{
    "walltime", "cput", "pcput", "min_walltime", "max_walltime", "soft_walltime"};
/// A bare number below this was probably meant as hours or minutes.
constexpr int kMinPlausibleSeconds = 121;
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kForeignPrefixes{
    {{"#SBATCH", "Slurm"}, {"#BSUB", "LSF"}, {"#$", "Grid Engine"}, {"#FLUX:", "Flux"}}};

JobFinding make_error_finding(std::string_view code, std::string text) {
  return {code, FindingSeverity::error, std::move(text)};
}

/// Reads "1h30m", "2days" and Slurm's "1-12:00:00".
std::optional<std::chrono::seconds> parse_foreign_time(std::string_view text) {
  if (std::ranges::count(text, '-') == 1 && text.contains(':')) {
    const auto days = parse_number<std::uint32_t>(consume_token(text, '-'));
    const auto time =
        parse_walltime(std::string(text) + (std::ranges::count(text, ':') == 1 ? ":00" : ""));
    return days && time ? std::optional(std::chrono::days(1) * std::int64_t{*days} + *time)
                        : std::nullopt;
  }
  constexpr std::string_view kUnits = "dhms";
  constexpr std::array<std::chrono::seconds, 4> kUnitDurations{24h, 1h, 1min, 1s};
  std::chrono::seconds total{};
  while (!text.empty()) {
    const std::size_t index = text.find_first_not_of("0123456789");
    const auto count = parse_number<std::uint32_t>(text.substr(0, index));
    if (!count || index == std::string_view::npos || !kUnits.contains(text[index])) return {};
    total += kUnitDurations.at(kUnits.find(text[index])) * *count;
    text.remove_prefix(std::min(text.size(), text.find_first_of("0123456789", index)));
  }
  return total;
}

std::optional<JobFinding> check_time_syntax(std::string_view name, std::string_view value,
                                            const SchedulerTraits& traits) {
  if (const auto seconds = parse_number<int>(value);
      seconds > 0 && seconds < kMinPlausibleSeconds) {
    return JobFinding{
        "time_without_unit", FindingSeverity::warning,
        fmt::format("{0}={1} means {1} seconds. For hours, write {0}={1}:00:00.", name, value)};
  }
  const auto time = parse_walltime(value);
  if (time && (traits.accepts_days_in_time || std::ranges::count(value, ':') < 3)) return {};
  const auto intended_time = time ? time : parse_foreign_time(convert_to_lower_case(value));
  return make_error_finding("invalid_time",
                            fmt::format("qsub refuses {0}={1}. Write {0}={2}.", name, value,
                                        intended_time ? format_hms(*intended_time) : "HH:MM:SS"));
}

/// `value` is that of nodes= or select=, and parse_request() accepts it.
std::optional<JobFinding> check_chunk_syntax(const std::string& name, std::string_view value,
                                             const SchedulerTraits& traits) {
  const bool is_select = name == "select";
  const std::vector<Chunk> chunks = is_select ? parse_select(value) : parse_nodes(value);
  const auto is_empty = [is_select](const Chunk& chunk) {
    return chunk.count == 0 || (!is_select && chunk.cores == 0);
  };
  if (is_select ? std::ranges::all_of(chunks, is_empty) : std::ranges::any_of(chunks, is_empty)) {
    return make_error_finding(
        "invalid_count",
        fmt::format("qsub refuses {}={}. Each count must be at least 1.", name, value));
  }
  const std::string fields = convert_to_lower_case(value);
  for (const std::string_view time_name : kTimeResourceNames) {
    if (!fields.contains(fmt::format(":{}=", time_name))) continue;
    return make_error_finding(
        "misplaced_resource",
        fmt::format("{0} is for the whole job. Write ,{0}= in place of :{0}=.", time_name));
  }
  if (is_select ? fields.contains(":ppn=") : fields.contains(":ncpus=") && !traits.has_select) {
    return make_error_finding(
        "misplaced_resource",
        fmt::format("qsub refuses {}= in {}=. Write {}= in its place.", is_select ? "ppn" : "ncpus",
                    name, is_select ? "ncpus" : "ppn"));
  }
  if (!is_select || traits.has_select) return {};
  return JobFinding{"foreign_directive", FindingSeverity::warning,
                    fmt::format("{} ignores select=, unless Moab translates it. Write "
                                "nodes=N:ppn=CORES,mem=SIZE.",
                                traits.display_name)};
}

/// `entry` is NAME=VALUE, as typed.
std::optional<JobFinding> check_entry_syntax(std::string_view entry,
                                             const SchedulerTraits& traits) {
  const std::string_view typed_name = trim_whitespace(consume_token(entry, '='));
  const std::string name = convert_to_lower_case(typed_name);
  const std::string_view value = trim_whitespace(entry);
  if (name.empty()) {
    return make_error_finding("invalid_directive",
                              "qsub refuses a list of resources with a surplus comma.");
  }
  const bool is_built_in = std::ranges::contains(traits.resource_names, name);
  if (traits.has_case_sensitive_resources &&
      ((is_built_in && name != typed_name) ||
       (name == "nodes" && convert_to_lower_case(value).contains("ppn=") &&
        !value.contains("ppn=")))) {
    return make_error_finding("misspelt_resource",
                              fmt::format("{} takes names only in lower case. Write {}={}.",
                                          traits.display_name, name, convert_to_lower_case(value)));
  }
  if (std::ranges::contains(kTimeResourceNames, name))
    return check_time_syntax(name, value, traits);
  if (name == "nodes" || name == "select") return check_chunk_syntax(name, value, traits);
  if (name != "procs" || is_built_in) return {};
  return make_error_finding(
      "misspelt_resource",
      fmt::format("procs is not a resource of {}. Did you mean select={}:ncpus=1?",
                  traits.display_name, value));
}

std::vector<JobFinding> check_directive_syntax(const Directive& directive,
                                               const JobScript& script) {
  const SchedulerTraits& traits = get_adapter(script.job.scheduler).get_traits();
  std::vector<JobFinding> findings;
  if (directive.has_unquoted_space) {
    findings.push_back(make_error_finding(
        "space_in_value", fmt::format("qsub ends the value at the first space. Write -{} {}.",
                                      directive.option, directive.value)));
  }
  if (directive.has_trailing_comment && !traits.ignores_words_after_value) {
    findings.push_back(make_error_finding(
        "invalid_directive",
        fmt::format("{}'s qsub refuses a comment after a directive. Move it to its own line.",
                    traits.display_name)));
  }
  // Torque's -J names a job's id, for a job that -P submits as another user.
  if (std::string_view("tJ").contains(directive.option) &&
      directive.option != traits.array_option &&
      !std::ranges::contains(script.directives, 'P', &Directive::option)) {
    findings.push_back(make_error_finding(
        "invalid_directive",
        fmt::format("{} submits an array with -{}, not -{}, and sets {}.", traits.display_name,
                    traits.array_option, directive.option, traits.array_index_variable)));
  }
  if (directive.option != 'l') return findings;
  for (const std::string_view entry : split_string(directive.value, ',')) {
    if (auto finding = check_entry_syntax(entry, traits)) findings.push_back(*std::move(finding));
  }
  return findings;
}

/// The first line that looks like a request, for a script that makes none.
std::optional<JobFinding> find_inactive_request(std::string_view text) {
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = trim_whitespace(consume_line(text));
    const auto has_prefix = [line](std::string_view prefix) {
      return line.starts_with(prefix) &&
             trim_whitespace(line.substr(prefix.size())).starts_with('-');
    };
    for (const auto& [prefix, scheduler_name] : kForeignPrefixes) {
      if (!has_prefix(prefix)) continue;
      return JobFinding{"foreign_directive", FindingSeverity::warning,
                        fmt::format("{} lines are for {}. qsub ignores them, so the job gets the "
                                    "queue's defaults. Request resources with #PBS -l.",
                                    prefix, scheduler_name),
                        number};
    }
    if (line.starts_with("# PBS -l")) {
      return JobFinding{"ignored_directive", FindingSeverity::warning,
                        "qsub takes this line for a comment, so the job gets the queue's defaults. "
                        "Write #PBS without a space.",
                        number};
    }
  }
  return {};
}

}  // namespace

std::vector<JobFinding> check_syntax(const JobScript& script, std::string_view script_text) {
  std::vector<JobFinding> findings;
  findings.reserve(script.invalid_lines.size());
  for (const auto& [line, cause] : script.invalid_lines) {
    findings.push_back({"invalid_directive", FindingSeverity::error, cause, line});
  }
  for (const Directive& directive : script.directives) {
    for (JobFinding& finding : check_directive_syntax(directive, script)) {
      if (directive.line != kCommandLine) finding.line = directive.line;
      findings.push_back(std::move(finding));
    }
  }
  if (script.resource_settings.empty() && script.invalid_lines.empty()) {
    if (auto finding = find_inactive_request(strip_byte_order_mark(script_text))) {
      findings.push_back(*std::move(finding));
    }
  }
  return findings;
}

std::vector<JobFinding> check_encoding(std::string_view script_text, Scheduler scheduler) {
  std::vector<JobFinding> findings;
  const auto add_finding = [&](std::string_view code, std::size_t offset, std::string text) {
    findings.push_back(
        {code, FindingSeverity::error, std::move(text),
         1 + static_cast<int>(std::ranges::count(script_text.substr(0, offset), '\n'))});
  };
  const SchedulerTraits& traits = get_adapter(scheduler).get_traits();
  const std::string_view prefix = script_text.substr(0, traits.ascii_prefix_length);
  const auto non_ascii = std::ranges::find_if(prefix, [](char c) { return (c & 0x80) != 0; });
  if (strip_byte_order_mark(script_text) != script_text) {
    add_finding("invalid_encoding", 0,
                "the file starts with a byte-order mark, so qsub refuses it or ignores its #PBS "
                "lines. Run dos2unix on the script.");
  } else if (non_ascii != prefix.end()) {
    add_finding("invalid_encoding", static_cast<std::size_t>(non_ascii - prefix.begin()),
                fmt::format("{}'s qsub refuses a script with a non-ASCII character in its first {} "
                            "bytes.",
                            traits.display_name, traits.ascii_prefix_length));
  }
  // A script may carry a binary archive, or print a carriage return.
  const bool has_only_carriage_returns = !script_text.contains('\n');
  const std::size_t offset = script_text.find(has_only_carriage_returns ? "\r" : "\r\n");
  if (offset != std::string_view::npos && !script_text.contains('\0')) {
    add_finding("dos_line_endings", offset,
                fmt::format("the line ends in {}, which qsub or the shell misreads. Run {}2unix on "
                            "the script.",
                            has_only_carriage_returns ? "CR" : "CRLF",
                            has_only_carriage_returns ? "mac" : "dos"));
  }
  return findings;
}

}  // namespace pbsmem
