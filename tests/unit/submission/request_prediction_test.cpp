#include "submission/request_prediction.hpp"

#include "scheduler/attributes.hpp"
#include "submission/run_factory.hpp"
#include "support/catch.hpp"

namespace pbsmem::test {
namespace {

RequestPrediction predict_request_for_runs(const std::string& request,
                                           const std::vector<HistoricalRun>& runs,
                                           std::optional<double> problem_size = {}) {
  return predict_request(make_planned_job(request), runs, problem_size);
}

Request parse_predicted_request(const RequestPrediction& prediction) {
  return parse_request(prediction.recommendation.request.value(), Scheduler::torque);
}

std::vector<HistoricalRun> make_sized_runs(const std::map<double, Bytes>& peaks) {
  std::vector<HistoricalRun> runs;
  for (const auto& [size, peak] : peaks) {
    runs.push_back(make_historical_run(static_cast<int>(size), peak));
    runs.back().record.problem_size = size;
  }
  return runs;
}

TEST_CASE("there is no prediction without a complete run", "[prediction]") {
  CHECK_FALSE(predict_request_for_runs("mem=8gb", {}).recommendation.request);
  HistoricalRun run = make_historical_run(1, 50_MiB);
  SECTION("failed") { run.record.exit_status = 1; }
  SECTION("unbounded") {
    run.record.peaks.at_least = true;
    run.record.peaks.rss_upper.reset();
  }
  SECTION("refused and continued") { run.record.notes = {{"allocation_refused", ""}}; }
  SECTION("no work") {
    run = make_historical_run(1, 4_MiB);
    run.record.walltime = 20ms;
  }
  SECTION("missing node") { run.has_all_nodes = false; }
  const auto prediction = predict_request_for_runs("mem=8gb", {run});
  CHECK_FALSE(prediction.recommendation.request);
  CHECK(prediction.findings.empty());
}

TEST_CASE("a request is compared with earlier runs", "[prediction]") {
  const std::vector runs{make_historical_run(1, 1_GiB), make_historical_run(2, 1100_MiB),
                         make_historical_run(3, 1_GiB)};
  const auto [request, expected_codes] = GENERATE(table<std::string, std::string>({
      {"mem=16gb", "mostly_unused"},
      {"pvmem=16gb", "mostly_unused"},
      {"mem=2gb", ""},
      {"", ""},
      {"mem=1gb", "request_too_small"},
  }));
  CAPTURE(request);
  const auto prediction = predict_request_for_runs(request, runs);
  CHECK(format_finding_codes(prediction.findings) == expected_codes);
  const Request predicted = parse_predicted_request(prediction);
  const auto size = request.starts_with("pvmem") ? predicted.pvmem : predicted.mem;
  CHECK(size > 1100_MiB);
  CHECK(size < 1700_MiB);
}

TEST_CASE("a request that was fatal is an error until it is raised", "[prediction]") {
  std::vector runs{make_historical_run(1, 200_MiB),
                   make_memory_failure_run(2, "pvmem=1gb", "pvmem=3gb")};
  for (const char* request : {"pvmem=1gb", "pvmem=512mb", "pvmem=1gb,nodes=1:ppn=2"}) {
    const auto prediction = predict_request_for_runs(request, runs);
    CHECK(format_finding_codes(prediction.findings).ends_with("last_run_died!"));
    CHECK(prediction.recommendation.request == "pvmem=3gb");
  }
  CHECK(parse_predicted_request(predict_request_for_runs("pvmem=2gb", runs)).pvmem == 3_GiB);
  for (const char* request : {"pvmem=16gb", "mem=16gb", ""}) {
    CAPTURE(request);
    const auto prediction = predict_request_for_runs(request, runs);
    CHECK(prediction.findings.empty());
    CHECK(parse_request(prediction.recommendation.request.value_or(""), Scheduler::torque)
              .mem.value_or(16_GiB) >= 16_GiB);
  }
  runs.push_back(make_historical_run(3, 864_MiB, "pvmem=3gb"));
  CHECK(parse_predicted_request(predict_request_for_runs("pvmem=3gb", runs)).pvmem < 2_GiB);
  runs.push_back(make_historical_run(4, 1500_MiB, "pvmem=3gb"));
  CHECK(format_finding_codes(predict_request_for_runs("pvmem=1gb", runs).findings) ==
        "request_too_small!");
}

TEST_CASE("a queue's maximum reduces the margin, and never the need", "[prediction]") {
  PlannedJob job = make_planned_job("mem=8gb");
  job.site = {.queues = {{.name = "batch"}}, .default_queue = "batch"};
  job.queue = job.site.queues[0].submit_name = "batch";
  job.site.queues[0].maximum.resources.mem = 32_GiB;
  CHECK(predict_request(job, {make_historical_run(1, 30_GiB)}, {}).recommendation.request ==
        "mem=32gb");
  const auto prediction = predict_request(job, std::vector(50, make_historical_run(1, 33_GiB)), {});
  CHECK_FALSE(prediction.recommendation.request);
  CHECK(format_finding_codes(prediction.findings) == "request_too_small");
}

TEST_CASE("a death without advice is a warning without a prediction", "[prediction]") {
  const auto prediction =
      predict_request_for_runs("mem=1gb", {make_memory_failure_run(1, "mem=1gb", "")});
  CHECK(format_finding_codes(prediction.findings) == "last_run_died");
  CHECK_FALSE(prediction.recommendation.request);
}

TEST_CASE("a later task of an array does not resolve a death", "[prediction]") {
  std::vector runs{make_memory_failure_run(1, "pvmem=1gb", "pvmem=4gb"),
                   make_memory_failure_run(2, "pvmem=1gb", "pvmem=2gb"),
                   make_historical_run(3, 100_MiB)};
  for (int index = 0; index < 3; ++index) set_array_index(runs[index], 9, index);
  CHECK(predict_request_for_runs("pvmem=1gb", runs).recommendation.request == "pvmem=4gb");
}

TEST_CASE("a death is resolved by its own task in a later submission", "[prediction]") {
  std::vector runs{make_memory_failure_run(1, "pvmem=1gb", "pvmem=4gb"),
                   make_historical_run(2, 600_MiB, "pvmem=1gb")};
  runs[0].array_index = 7;
  runs[1].array_index = 1;
  CHECK(format_finding_codes(predict_request_for_runs("pvmem=1gb", runs).findings) ==
        "last_run_died!");
  SECTION("the same task") { runs[1].array_index = 7; }
  SECTION("another task that got and used more") {
    runs[1] = make_historical_run(2, 600_MiB, "pvmem=4gb");
    runs[1].array_index = 1;
  }
  CHECK(predict_request_for_runs("pvmem=1gb", runs).findings.empty());
}

TEST_CASE("runs of an earlier version of the script are weaker evidence", "[prediction]") {
  std::vector runs{make_historical_run(1, 1_GiB, "mem=8gb")};
  runs[0].script_version = ScriptVersion::outdated;
  CHECK(format_finding_codes(predict_request_for_runs("mem=8gb", runs).findings) ==
        "script_changed mostly_unused");
  CHECK(predict_request_for_runs("mem=16gb", runs).recommendation.request == "mem=16gb");
  for (int number = 2; number <= 4; ++number) {
    runs.push_back(make_historical_run(number, 200_MiB, "mem=8gb"));
    runs.back().script_version = ScriptVersion::current;
    const auto prediction = predict_request_for_runs("mem=8gb", runs);
    CHECK(format_finding_codes(prediction.findings) == "mostly_unused");
    CHECK(prediction.peak == (number < 4 ? 1_GiB : 200_MiB));
  }

  runs = {make_memory_failure_run(1, "pvmem=1gb", "pvmem=3gb")};
  runs[0].script_version = ScriptVersion::outdated;
  CHECK(format_finding_codes(predict_request_for_runs("pvmem=1gb", runs).findings) ==
        "script_changed last_run_died");
}

TEST_CASE("a request without a finding is compared with the prediction", "[prediction]") {
  const auto [request, expected_coverage] = GENERATE(table<std::string, RequestCoverage>({
      {"mem=2gb", RequestCoverage::with_margin},
      {"mem=1200mb", RequestCoverage::without_margin},
      {"mem=2gb,pvmem=1200mb", RequestCoverage::without_margin},
      {"mem=500mb", RequestCoverage::unknown},
      {"", RequestCoverage::unknown},
  }));
  CAPTURE(request);
  CHECK(predict_request_for_runs(request, {make_historical_run(1, 1_GiB)}).coverage ==
        expected_coverage);
}

TEST_CASE("a measured size gets no more margin than an extrapolated one", "[prediction]") {
  const auto runs = make_sized_runs({{2000, 650_MiB}, {4000, 1250_MiB}, {6000, 1850_MiB}});
  const auto predict_mem = [&runs](double size) {
    return parse_predicted_request(predict_request_for_runs("mem=8gb", runs, size)).mem;
  };
  for (const HistoricalRun& run : runs) {
    const double size = run.record.problem_size.value();
    CHECK(predict_mem(size) >= run.record.peaks.rss->scale_bytes(1.09));
    CHECK(predict_mem(size) <= predict_mem(size + 1));
  }
}

TEST_CASE("runs with other core counts scale up and never lower a request", "[prediction]") {
  HistoricalRun run = make_historical_run(1, 4_GiB, "nodes=1:ppn=4,mem=8gb");
  Peaks& peaks = run.record.nodes.front().measurement.peaks;
  peaks.process_rss = peaks.process_data = 1_GiB;
  const auto prediction = predict_request_for_runs("nodes=1:ppn=16,mem=8gb", {run});
  CHECK(format_finding_codes(prediction.findings) == "different_core_count request_too_small");
  CHECK(parse_predicted_request(prediction).mem > 16_GiB);
  CHECK(parse_predicted_request(predict_request_for_runs("nodes=1:ppn=2,mem=60gb", {run})).mem ==
        60_GiB);
}

TEST_CASE("sized runs are extrapolated, or the prediction is declined", "[prediction]") {
  const auto runs = make_sized_runs({{2000, 65_MiB}, {4000, 111_MiB}, {6000, 187_MiB}});
  const auto prediction = predict_request_for_runs("mem=1gb", runs, 20000);
  CHECK(*prediction.peak / 1576_MiB == Approx(1).margin(0.02));
  CHECK(parse_predicted_request(prediction).mem > prediction.scaling->upper);
  CHECK(parse_predicted_request(prediction).mem < 2400_MiB);
  CHECK(format_finding_codes(prediction.findings) == "request_too_small");
  CHECK(predict_request_for_runs("mem=1gb", runs, 4000).peak == 111_MiB);
  CHECK(predict_request_for_runs("mem=1gb", runs, 10).peak == 65_MiB);

  const auto declined = predict_request_for_runs("mem=1gb", {runs[0], runs[1]}, 20000);
  CHECK(format_finding_codes(declined.findings) == "cannot_extrapolate");
  CHECK_FALSE(declined.recommendation.request);
}

}  // namespace
}  // namespace pbsmem::test
