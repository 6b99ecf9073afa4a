// Earlier runs and planned jobs for the tests of submission/.
#pragma once

#include <fmt/format.h>

#include <string>

#include "scheduler/attributes.hpp"
#include "submission/request_prediction.hpp"

namespace pbsmem::test {

constexpr WallTime kFirstEndTime{std::chrono::seconds(1'800'000'000)};

/// Job `number` of the name "fit": one process on one node, which exits 0.
inline HistoricalRun make_historical_run(int number, Bytes peak,
                                         const std::string& request = "mem=64gb") {
  Record record{.job_id = fmt::format("{}.head", number), .job_name = "fit"};
  record.run_id = record.job_id;
  record.exit_status = 0;
  record.verdict = Verdict::fit;
  record.end_time = kFirstEndTime + std::chrono::seconds(number);
  record.request = parse_request(request, Scheduler::torque);
  record.cores = count_requested_cores(record.request).value_or(1);
  Peaks& peaks = record.peaks;
  peaks.rss = peaks.rss_upper = peaks.held = peaks.process_rss = peaks.process_data =
      peaks.process_vmem = peaks.summed_rss = peaks.summed_vmem = peak;
  record.nodes = {{.name = "node1", .cores = record.cores}};
  record.nodes.front().measurement.peaks = peaks;
  return {std::move(record)};
}

inline HistoricalRun make_memory_failure_run(int number, const std::string& request,
                                             const std::string& suggested_request) {
  HistoricalRun run = make_historical_run(number, 500_MiB, request);
  run.record.exit_status = 1;
  run.record.verdict = Verdict::limit_hit;
  if (!suggested_request.empty()) run.record.suggested_request = suggested_request;
  return run;
}

inline void set_array_index(HistoricalRun& run, int array_number, int index) {
  run.record.job_id = run.record.run_id = fmt::format("{}[{}].head", array_number, index);
}

inline PlannedJob make_planned_job(const std::string& request) {
  PlannedJob job{.request = parse_request(request, Scheduler::torque)};
  job.is_rounded = true;
  return job;
}

/// Each code, with "!" after that of an error, separated by spaces.
inline std::string format_finding_codes(const std::vector<JobFinding>& findings) {
  std::string codes;
  for (const JobFinding& finding : findings) {
    codes += fmt::format("{}{}{}", codes.empty() ? "" : " ", finding.code,
                         finding.severity == FindingSeverity::error ? "!" : "");
  }
  return codes;
}

}  // namespace pbsmem::test
