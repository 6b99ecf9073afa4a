// Replays sequences of jobs through predict_request(). The first job of a name has its own request.
// A request below the peak fails, wastes all of itself, and is doubled until it fits.
#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>

#include "base/file.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/attributes.hpp"
#include "sizing/prediction.hpp"
#include "submission/run_factory.hpp"
#include "support/catch.hpp"

namespace pbsmem::test {
namespace {

struct TraceRow {
  std::string name;
  Bytes requested;
  Bytes peak;
  double hours = 1;
};

struct ReplayTotals {
  double wasted_gib_hours = 0;
  double failure_count = 0;
  double job_count = 0;
};

void replay_trace(const std::vector<TraceRow>& rows, ReplayTotals& totals) {
  std::map<std::string, std::vector<HistoricalRun>> runs_by_name;
  for (const TraceRow& row : rows) {
    std::vector<HistoricalRun>& runs = runs_by_name[row.name];
    const std::string request = "mem=" + format_qsub_size(row.requested);
    const auto predicted =
        predict_request(make_planned_job(request), runs, {}).recommendation.request;
    Bytes size = *parse_request(predicted.value_or(request), Scheduler::torque).mem;
    totals.failure_count += size < row.peak ? 1 : 0;
    for (; size < row.peak; size = size * 2) totals.wasted_gib_hours += size / 1_GiB * row.hours;
    totals.wasted_gib_hours += (size - row.peak) / 1_GiB * row.hours;
    if (runs.size() == kPredictionWindow) runs.erase(runs.begin());
    runs.push_back(make_historical_run(static_cast<int>(++totals.job_count), row.peak, request));
  }
}

std::vector<TraceRow> read_trace(const std::filesystem::path& path) {
  const std::string text = read_file(path, 1_GiB);
  std::string_view rest = text;
  REQUIRE(consume_line(rest) ==
          "end_ms,name,requested_bytes,peak_rss_bytes,peak_vmem_bytes,walltime_ms");
  std::vector<TraceRow> rows;
  while (!rest.empty()) {
    const auto fields = split_string(consume_line(rest), ',');
    rows.push_back({std::string(fields.at(1)), parse_size(fields.at(2)), parse_size(fields.at(3)),
                    parse_number<double>(fields.at(5)).value() / 3.6e6});
  }
  return rows;
}

void print_totals(std::string_view label, const ReplayTotals& totals) {
  fmt::print("{}: {} jobs, {:.0f} GiB-hours wasted, {:.2f}% failed\n", label, totals.job_count,
             totals.wasted_gib_hours, 100 * totals.failure_count / totals.job_count);
}

TEST_CASE("predictions rarely fail on synthetic workloads", "[replay]") {
  std::mt19937 generator(1);
  struct Workload {
    double (*get_factor)(int index, double uniform);
    double max_failure_count;
    double max_waste;  ///< per job, as a multiple of the base size
  };
  const Workload workload = GENERATE(
      Workload{[](int, double) { return 1.0; }, 0, 0.15},
      Workload{[](int, double uniform) { return 1 + uniform; }, 3, 1.0},
      // A Pareto tail. A prediction never falls below an outlier in the window.
      Workload{[](int, double uniform) { return std::pow(uniform, -0.25); }, 7, 6},
      Workload{[](int index, double) { return 1 + 0.02 * index; }, 0, 0.4},
      // Slow growth under noise.
      Workload{[](int index, double uniform) { return (1 + 0.02 * index) * (1 + 0.15 * uniform); },
               1, 0.6});
  std::vector<TraceRow> rows;
  rows.reserve(120);
  for (int index = 0; index < 120; ++index) {
    const double uniform = (static_cast<double>(generator()) + 1) / 0x1p32;
    rows.push_back({index < 60 ? "a" : "b", 4_GiB,
                    (1_GiB).scale_bytes(workload.get_factor(index % 60, uniform))});
  }
  ReplayTotals totals;
  replay_trace(rows, totals);
  CHECK(totals.failure_count <= workload.max_failure_count);
  CHECK(totals.wasted_gib_hours / totals.job_count <= workload.max_waste + 0.05);
}

// A benchmark: PBSMEM_TRACES=DIRECTORY unit_tests '[traces]'. Each CSV file is one user.
TEST_CASE("predictions are replayed on recorded traces", "[.traces]") {
  const char* directory = std::getenv("PBSMEM_TRACES");
  REQUIRE(directory != nullptr);
  ReplayTotals totals;
  for (const std::string& name : list_directory(directory)) {
    if (!name.ends_with(".csv")) continue;
    const ReplayTotals previous = totals;
    replay_trace(read_trace(std::filesystem::path(directory) / name), totals);
    print_totals(name, {totals.wasted_gib_hours - previous.wasted_gib_hours,
                        totals.failure_count - previous.failure_count,
                        totals.job_count - previous.job_count});
  }
  print_totals("total", totals);
  CHECK(totals.job_count > 0);
}

}  // namespace
}  // namespace pbsmem::test
