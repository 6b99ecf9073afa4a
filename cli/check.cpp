// pbsmem check: what can be known of a job before it is submitted.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "base/user.hpp"
#include "cli/job_options.hpp"
#include "delivery/history_writer.hpp"
#include "lifecycle/record_builder.hpp"
#include "render/recommendation_text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/submission.hpp"
#include "store/history.hpp"
#include "submission/request_prediction.hpp"
#include "submission/script_findings.hpp"

namespace pbsmem::cli {
namespace {

constexpr auto kSiteQueryTimeout = 3s;
/// With the filter's start-up, under 200 ms.
constexpr auto kFilterTimeout = 170ms;
constexpr auto kFilterSiteWait = 100ms;

struct CheckReport {
  std::vector<JobFinding> findings;
  RequestPrediction prediction;
  bool has_read_history = false;
  std::optional<double> problem_size;
};

Config load_job_config(const Job& job) {
  return ConfigFile::load_file().resolve_config(get_host_name(), job.queue,
                                                find_account(getuid()).value_or(Account()).name);
}

/// A query that outlasts `max_wait` continues, and fills the cache for the next check.
SiteInfo load_site_with_timeout(const SchedulerInstallation& installation,
                                Clock::duration max_wait) {
  const auto cache_file = get_history_directory().replace_filename("site-cache");
  const auto query_site = [&] {
    create_history_directory(get_history_directory());
    return load_site_info(installation, cache_file, Clock::now() + kSiteQueryTimeout);
  };
  if (max_wait >= kSiteQueryTimeout) return query_site();
  run_detached_task(query_site, max_wait);
  return load_site_info(installation, cache_file, Clock::now());
}

CheckReport check_script(JobOptions options, const std::string& script_text,
                         const std::string& script_name, Clock::duration site_wait) {
  auto installation = detect_installation();
  options.skips_invalid_lines = true;
  JobScript script;
  try {
    script = options.parse_job(script_text, script_name, installation);
  } catch (const Error& error) {
    return {.findings = {{"invalid_directive", FindingSeverity::error, error.what()}}};
  }
  Job& job = script.job;
  CheckReport report{.findings = check_encoding(script_text, job.scheduler)};
  report.findings.append_range(check_syntax(script, script_text));
  report.findings.append_range(check_directives(script));
  std::ranges::stable_sort(report.findings, {}, &JobFinding::line);
  // The request is incomplete without those lines.
  if (!script.invalid_lines.empty()) return report;

  PlannedJob planned_job{.scheduler = job.scheduler,
                         .request = job.request,
                         .queue = job.queue,
                         .resource_settings = script.resource_settings};
  planned_job.is_rounded = true;
  if (installation && installation->scheduler == job.scheduler) {
    planned_job.site = load_site_with_timeout(*installation, site_wait);
  }
  if (job.queue.empty()) job.queue = planned_job.site.default_queue;
  const Config config = load_job_config(job);
  if (config.policy_basis == PolicyBasis::cores) planned_job.ram_per_core = config.ram_per_core;

  report.findings.append_range(check_request(script, planned_job.site, config));
  report.findings.append_range(check_java_heap(script_text, job));
  if (const auto size = job.variables.find("PBSMEM_SIZE"); size != job.variables.end()) {
    report.problem_size = parse_problem_size(size->second);
  }
  std::error_code error;
  const std::filesystem::path script_path = script_name;
  const RunSelector selector{
      .job_name = job.name.empty() ? script_path.filename().string() : job.name,
      .script_path = canonical(script_path, error),
      .has_explicit_name = !job.name.empty(),
      .needs_problem_size = report.problem_size.has_value(),
      .script_checksum = compute_script_checksum(script_text)};
  report.has_read_history = true;
  report.prediction = predict_request(
      planned_job, find_similar_runs(get_history_directory(), selector, get_wall_time()),
      report.problem_size);
  // Earlier runs may not have filled the heap that the script allows, so they justify no less.
  if (Job predicted_job = job; report.prediction.recommendation.next_request) {
    predicted_job.request = *report.prediction.recommendation.next_request;
    if (!check_java_heap(script_text, predicted_job).empty() &&
        std::erase_if(report.prediction.findings, [](const JobFinding& finding) {
          return finding.code == "mostly_unused";
        }) > 0) {
      report.prediction.recommendation = {};
    }
  }
  report.findings.append_range(report.prediction.findings);
  if (Recommendation& advice = report.prediction.recommendation;
      !advice.reasons.empty() && (!advice.next_request || !advice.queue.empty())) {
    report.findings.push_back({"prediction_exceeds_limit", FindingSeverity::warning,
                               fmt::to_string(fmt::join(format_recommendation(advice), " "))});
    advice.reasons.clear();
  }
  return report;
}

const char* get_severity_name(const JobFinding& finding) {
  return finding.severity == FindingSeverity::error ? "error" : "warning";
}

std::string format_findings(const CheckReport& report, std::string_view script_name,
                            std::string_view prefix) {
  std::string text;
  for (const JobFinding& finding : report.findings) {
    text += fmt::format(
        "{}{}\n", prefix,
        format_finding(finding, script_name, fmt::format("{}: ", get_severity_name(finding))));
  }
  return text;
}

std::string format_prediction(const CheckReport& report) {
  const RequestPrediction& prediction = report.prediction;
  const std::string runs =
      format_count(static_cast<std::int64_t>(prediction.run_count), "earlier run");
  std::string text;
  if (const auto& scaling = prediction.scaling) {
    text = fmt::format(
        "In {}, memory {}.\nAt size {} expect a peak of {} ({} to {}).\n", runs,
        scaling->exponent > 0 ? fmt::format("grew as size^{}", scaling->exponent) : "did not grow",
        report.problem_size.value_or(0), format_bytes(scaling->estimate),
        format_bytes(scaling->lower), format_bytes(scaling->upper));
  } else if (prediction.peak) {
    text = fmt::format("The {}peak of {} was {}.\n", prediction.run_count > 1 ? "largest " : "",
                       runs, format_bytes(*prediction.peak));
  } else if (report.has_read_history && prediction.findings.empty() &&
             !prediction.recommendation.request) {
    text = "No earlier run of this script or job name completed, so there is no prediction.\n";
  }
  if (const auto& request = prediction.recommendation.request) {
    text += fmt::format("Predicted request: -l {}\n", sanitize_ascii(*request));
  }
  if (prediction.coverage == RequestCoverage::with_margin) {
    return text + "The job's own request is enough, and needs no change.\n";
  }
  if (prediction.coverage == RequestCoverage::without_margin) {
    text += "The job's own request is enough for that peak; the prediction adds a margin.\n";
  }
  for (const std::string& sentence : format_recommendation(prediction.recommendation)) {
    text += sanitize_ascii(sentence) + '\n';
  }
  return text;
}

std::string format_check_json(const CheckReport& report) {
  using Json = nlohmann::ordered_json;
  const RequestPrediction& prediction = report.prediction;
  const auto encode_optional = [](const auto& value) { return value ? Json(*value) : Json(); };
  Json document{{"findings", Json::array()},
                {"predicted_request", encode_optional(prediction.recommendation.request)},
                {"predicted_peak_bytes", encode_optional(prediction.peak.transform(&Bytes::count))},
                {"run_count", prediction.run_count},
                {"scaling", nullptr}};
  for (const JobFinding& finding : report.findings) {
    document["findings"].push_back({{"code", finding.code},
                                    {"severity", get_severity_name(finding)},
                                    {"line", encode_optional(finding.line)},
                                    {"text", finding.text}});
  }
  if (const auto& scaling = prediction.scaling) {
    document["scaling"] = {{"exponent", scaling->exponent},
                           {"baseline_bytes", scaling->baseline.count()},
                           {"lower_bytes", scaling->lower.count()},
                           {"upper_bytes", scaling->upper.count()}};
  }
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// Returns the first kMaxScriptSize bytes.
std::string copy_stdin_to_stdout() {
  std::string text;
  std::array<char, 65536> buffer;
  for (ssize_t size = 0; (size = read(STDIN_FILENO, buffer.data(), buffer.size())) != 0;) {
    if (size < 0) throw_errno("reading the job script");
    const std::string_view chunk(buffer.data(), size);
    write_all(STDOUT_FILENO, chunk, "writing the job script");
    if (std::ssize(text) < kMaxScriptSize.count()) text += chunk;
  }
  return text;
}

/// For qsub's `arguments`. Without `script_text`, reads the script that they name. Prints nothing
/// after a timeout or an error, which do not concern the submission.
void print_submission_findings(const Arguments& arguments, std::optional<Scheduler> scheduler,
                               const std::optional<std::string>& script_text) {
  const Instant start_time = Clock::now();
  const auto check_job = [&]() -> std::string {
    if (!scheduler) scheduler = detect_installation().value().scheduler;
    QsubCommand command = parse_qsub_arguments(*scheduler, arguments).value();
    if (!command.list_values('C').empty()) return "";
    const bool has_file = !command.script.empty();
    const std::string name = has_file ? std::exchange(command.script, "") : "STDIN";
    std::string text;
    if (command.list_values('I').empty()) {
      text = script_text ? *script_text
             : has_file  ? try_read_file(name, kMaxScriptSize).value()
                         : "";
    }
    CheckReport report =
        check_script({command.format_arguments(), scheduler}, text, name, kFilterSiteWait);
    // qsub reports an invalid argument, but may ignore part of an invalid line.
    std::erase_if(report.findings, [](const JobFinding& finding) {
      return finding.code == "invalid_directive" && !finding.line;
    });
    return format_findings(report, name, "pbsmem: ");
  };
  signal(SIGPIPE, SIG_IGN);
  try {
    std::fputs(ForkedTask(check_job).wait_for_result(start_time + kFilterTimeout).c_str(), stderr);
  } catch (const Error&) {
    return;
  }
}

int run_check_command(const Arguments& arguments) {
  const std::string mode = arguments.empty() ? "" : arguments.front();
  if (mode == "--submit-filter" || mode == "--qsub-arguments") {
    // The filter fails only if the script cannot be copied, since qsub must not submit part of it.
    const bool is_filter = mode == "--submit-filter";
    print_submission_findings(
        {arguments.begin() + 1, arguments.end()},
        is_filter ? std::optional(get_submit_filter_scheduler()) : std::nullopt,
        is_filter ? std::optional(copy_stdin_to_stdout()) : std::nullopt);
    return 0;
  }
  JobOptions job_options;
  std::string format = "text";
  po::options_description options("Options", 100);
  job_options.add_options(options);
  options.add_options()("format,f", make_format_option(format), "text (the default) or json");
  const auto operands = parse_options(
      arguments,
      "pbsmem check SCRIPT [OPTION...]\n"
      "       pbsmem check --qsub-arguments ARGUMENT...\n\n"
      "Finds mistakes in a job's request, and predicts one from its earlier runs. Runs nothing.\n"
      "Exits 1 on a finding that would stop the job.",
      options);
  if (!operands) return 0;
  if (operands->size() != 1) throw Error("expected one script, as in 'pbsmem check job.pbs'");

  const std::string& script_name = operands->front();
  const CheckReport report =
      check_script(job_options, read_script_file(script_name), script_name, kSiteQueryTimeout);
  if (format == "json") {
    fmt::print("{}", format_check_json(report));
  } else {
    fmt::print(
        "{}{}",
        report.findings.empty() ? "No findings.\n" : format_findings(report, script_name, ""),
        format_prediction(report));
  }
  return std::ranges::contains(report.findings, FindingSeverity::error, &JobFinding::severity) ? 1
                                                                                               : 0;
}

const Command kCheck{"check", "find mistakes in a job script, and predict its request",
                     run_check_command};

}  // namespace
}  // namespace pbsmem::cli
