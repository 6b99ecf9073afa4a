// The checks of script_findings.hpp that read the script's text.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/limits.hpp"
#include "submission/script_findings.hpp"

namespace pbsmem {
namespace {

/// Only these are suggested, since a site's own resource may resemble any other.
constexpr std::array<std::string_view, 11> kSuggestedNames{
    "pvmem", "mem",   "pmem",   "vmem",     "walltime",  "nodes",
    "ppn",   "ncpus", "select", "mpiprocs", "ompthreads"};
/// Valid in a chunk, or defined by many sites.
constexpr std::array<std::string_view, 17> kOtherValidNames{
    "ppn",  "mpiprocs", "ompthreads", "gpus", "ngpus", "ncpus", "mics", "nmics", "gmem",
    "hmem", "bigmem",   "himem",      "host", "vnode", "model", "mode", "nprocs"};
/// Other schedulers' names, and plain words.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kNameAliases{
    {{"memory", "mem"},
     {"ram", "mem"},
     {"mem_free", "mem"},
     {"h_vmem", "pvmem"},
     {"mem-per-cpu", "pmem"},
     {"h_rt", "walltime"},
     {"time", "walltime"}}};
/// A JVM reserves 1 GiB of class space beside its heap.
constexpr Bytes kJvmReservation = 1_GiB;

/// The Damerau-Levenshtein distance, in its optimal string alignment form.
std::size_t compute_edit_distance(std::string_view left, std::string_view right) {
  std::vector distance(left.size() + 1, std::vector<std::size_t>(right.size() + 1));
  for (std::size_t i = 0; i <= left.size(); ++i) {
    for (std::size_t j = 0; j <= right.size(); ++j) {
      std::size_t& cell = distance[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      cell = std::min({distance[i - 1][j] + 1, distance[i][j - 1] + 1,
                       distance[i - 1][j - 1] + (left[i - 1] == right[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1]) {
        cell = std::min(cell, distance[i - 2][j - 2] + 1);
      }
    }
  }
  return distance.back().back();
}

std::optional<std::string_view> find_closest_resource_name(std::string_view name,
                                                           Scheduler scheduler) {
  if (name.size() > 16 || std::ranges::contains(kOtherValidNames, name) ||
      std::ranges::contains(kSuggestedNames, name) ||
      std::ranges::contains(get_adapter(scheduler).get_traits().resource_names, name)) {
    return {};
  }
  for (const auto& [alias, intended_name] : kNameAliases) {
    if (name == alias) return intended_name;
  }
  for (const std::string_view candidate : kSuggestedNames) {
    if (compute_edit_distance(name, candidate) <= (candidate.size() < 8 ? 1U : 2U))
      return candidate;
  }
  return {};
}

std::optional<JobFinding> check_size_syntax(std::string_view name, std::string_view value,
                                            Scheduler scheduler) {
  const std::optional<Bytes> size = parse_limit(value, scheduler);
  if (!size) return {};
  const std::string setting = fmt::format("{}={}", name, value);
  const std::size_t unit_index = value.find_first_not_of("0123456789");
  if (unit_index == std::string_view::npos) {
    if (*size >= kMinUsableSize) {
      return JobFinding{
          "size_without_unit", FindingSeverity::warning,
          fmt::format("{} has no unit, so it means {}.", setting, format_bytes(*size))};
    }
    return JobFinding{"size_without_unit", FindingSeverity::error,
                      fmt::format("{0} has no unit, so it means {1} bytes. Add one, as in {0}{2}.",
                                  setting, value, *size < 256_B ? "gb" : "mb")};
  }
  if (!is_alphanumeric_or_in_set(value, "") || convert_to_lower_case(value).contains('i')) {
    const Bytes whole_mebibytes = 1_MiB * (((*size - 1_B).count() >> 20) + 1);
    return JobFinding{"invalid_size", FindingSeverity::error,
                      fmt::format("qsub refuses {}. Write {}={}.", setting, name,
                                  format_qsub_size(whole_mebibytes))};
  }
  return {};
}

std::optional<JobFinding> check_assignment(std::string_view name, std::string_view value,
                                           Scheduler scheduler) {
  if (const auto intended_name = find_closest_resource_name(name, scheduler)) {
    return JobFinding{
        "misspelt_resource", FindingSeverity::error,
        fmt::format("{} is not a resource of {}. Did you mean {}={}?", name,
                    get_adapter(scheduler).get_traits().display_name, *intended_name, value)};
  }
  if (!std::ranges::contains(kMemoryResources, name, &MemoryResource::name)) return {};
  return check_size_syntax(name, value, scheduler);
}

/// The setting itself, and the fields of its chunks.
std::vector<JobFinding> check_setting(const ResourceSetting& setting, Scheduler scheduler) {
  std::vector<JobFinding> findings;
  const auto add_finding = [&](std::string_view name, std::string_view value) {
    if (auto finding = check_assignment(name, value, scheduler)) findings.push_back(*finding);
  };
  add_finding(setting.name, setting.value);
  if (setting.name == "ppn") {
    findings.push_back(
        {"misspelt_resource", FindingSeverity::error,
         fmt::format("ppn is a field of nodes=, not a resource. Did you mean nodes=1:ppn={}?",
                     setting.value)});
  }
  if (setting.name != "nodes" && setting.name != "select") return findings;
  for (const std::string_view chunk : split_string(setting.value, '+')) {
    for (std::string_view field : split_string(chunk, ':')) {
      if (!field.contains('=')) continue;
      const std::string name = convert_to_lower_case(trim_whitespace(consume_token(field, '=')));
      add_finding(name, trim_whitespace(field));
    }
  }
  return findings;
}

/// The last -Xmx of a command wins.
std::optional<std::pair<std::string_view, Bytes>> find_heap_option(std::string_view line) {
  line = trim_whitespace(line.substr(0, line.find(" #")));
  const std::size_t index = line.rfind("-Xmx");
  const bool is_message =
      line.starts_with("echo ") && line.find_first_of("|;&>") == std::string_view::npos;
  if (line.starts_with('#') || is_message || index == std::string_view::npos) return {};
  line.remove_prefix(index);
  const std::string_view option = line.substr(0, line.find_first_not_of("0123456789kKmMgGtT", 4));
  try {
    return std::pair(option, parse_size(option.substr(4)));
  } catch (const Error&) {
    return {};  // as in -Xmx${HEAP}g
  }
}

}  // namespace

std::vector<JobFinding> check_directives(const JobScript& script) {
  std::vector<JobFinding> findings;
  for (const ResourceSetting& setting : script.resource_settings) {
    const auto line = setting.line == kCommandLine ? std::nullopt : std::optional(setting.line);
    if (!setting.is_overridden) {
      for (JobFinding& finding : check_setting(setting, script.job.scheduler)) {
        finding.line = line;
        findings.push_back(std::move(finding));
      }
      continue;
    }
    for (const ResourceSetting& other : script.resource_settings) {
      if (other.name == setting.name && !other.is_overridden && other.line != kCommandLine &&
          other.value != setting.value) {
        findings.push_back({"overridden_resource", FindingSeverity::warning,
                            fmt::format("{0}={1} has no effect: qsub uses {0}={2} from line {3}.",
                                        setting.name, setting.value, other.value, other.line),
                            line});
      }
    }
  }
  for (const int line : script.ignored_lines) {
    findings.push_back({"ignored_directive", FindingSeverity::warning,
                        "ignored, as by qsub; #PBS lines go above the first command.", line});
  }
  return findings;
}

std::vector<JobFinding> check_java_heap(std::string_view script_text, const Job& job) {
  const auto limit = plan_limits(job, {}).get_effective_limits(true).address_space;
  const std::string limit_text =
      limit && limit == job.request.pvmem ? "pvmem=" + format_qsub_size(*limit)
      : limit ? fmt::format("the request's limit of {} for each process", format_bytes(*limit))
              : "";
  const auto reserved = compute_reserved_memory(
      job.request, {.job_cores = count_requested_cores(job.request).value_or(1)});
  std::vector<JobFinding> findings;
  for (int line = 1; !script_text.empty(); ++line) {
    const auto heap_option = find_heap_option(consume_line(script_text));
    if (!heap_option) continue;
    const auto& [option, heap] = *heap_option;
    if (limit && heap >= *limit) {
      findings.push_back({"heap_exceeds_limit", FindingSeverity::error,
                          fmt::format("{} does not fit in {}, so Java cannot start. It reserves "
                                      "about 3 GiB besides its heap.",
                                      option, limit_text),
                          line});
    } else if (limit && add_bytes_saturating(heap, kJvmReservation) >= *limit) {
      findings.push_back(
          {"heap_near_limit", FindingSeverity::warning,
           fmt::format("{} leaves {} of {}, so Java may not start. It reserves about "
                       "3 GiB besides its heap.",
                       option, format_bytes(*limit - heap), limit_text),
           line});
    } else if (reserved && heap > *reserved) {
      findings.push_back({"heap_exceeds_request", FindingSeverity::warning,
                          fmt::format("{} lets Java use more than the {} that the job requests.",
                                      option, format_bytes(*reserved)),
                          line});
    }
  }
  return findings;
}

}  // namespace pbsmem
