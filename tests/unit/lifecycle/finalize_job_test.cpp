#include "lifecycle/finalize_job.hpp"

#include "codec/record_json.hpp"
#include "store/checkpoint_store.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

struct RecordingSink final : ReportSink {
  void collect_evidence(Record& record, std::size_t node_index) override {
    record.nodes.at(node_index).output_read = true;
  }
  std::string store_record(const Record& /*record*/, const std::string& line) override {
    ledger_line = parse_ledger_line(line);
    return "/home/record.json";
  }
  void send_report(const Record& /*record*/, const std::string& text) override { report = text; }

  LedgerLine ledger_line;
  std::string report;
};

/// Measured for 100 s, up to its epilogue.
FinishedJob make_finished_job() {
  const Instant start = Instant{} + 1h;
  FinishedJob finished{
      .checkpoint = {.key = "5.head+1",
                     .job = {.id = "5.head",
                             .node = "n1",
                             .hosts = {{"n1", 1}, {"n2", 1}},
                             .variables = {{"PBSMEM_SIZE", "1e6"}}},
                     .boot_id = get_boot_id(),
                     .start = start,
                     .start_time = WallTime(1000s),
                     .planned_limits = {.address_space = 4_GiB}},
      .exit = JobExit{.status = 0, .scheduler_walltime = 99s, .time = start + 100s}};
  finished.checkpoint.snapshot = {
      .measurement = {.peaks = {.rss = 1_GiB, .rss_upper = 1_GiB}, .timeline = {{90s, 1_GiB}}},
      .elapsed = 100s,
      .complete = true};
  return finished;
}

TEST_CASE("finalize_job passes one diagnosed record to its sink", "[lifecycle]") {
  RecordingSink sink;
  const Record record = finalize_job(make_finished_job(), sink);
  CHECK(record.walltime == 100s);
  CHECK(record.end_time == WallTime(1100s));
  CHECK(record.problem_size == 1e6);
  CHECK(record.nodes.at(0).output_read);
  CHECK(record.nodes.at(0).measurement.gaps.empty());
  CHECK(record.limits.address_space == 4_GiB);
  CHECK_FALSE(record.nodes.at(1).reported);
  CHECK(sink.ledger_line.record.verdict == record.verdict);
  CHECK(sink.report.contains("/home/record.json"));
}

TEST_CASE("time after the last sample is a gap, and the peak a lower bound", "[lifecycle]") {
  FinishedJob finished = make_finished_job();
  finished.checkpoint.snapshot.complete = GENERATE(false, true);
  finished.exit.value().time += 60s;
  const Record record = build_final_record(finished).record;
  const Measurement& measurement = record.nodes.at(0).measurement;
  CHECK(record.walltime == 160s);
  CHECK(measurement.gaps == std::vector{SamplingGap{100s, 160s}});
  CHECK(measurement.peaks.at_least);
  CHECK_FALSE(measurement.peaks.rss_upper);
}

TEST_CASE("an orphan ends at its last sample, with no exit status", "[lifecycle]") {
  FinishedJob finished = make_finished_job();
  finished.exit.reset();
  const Record record = build_final_record(finished).record;
  CHECK(record.walltime == 90s);
  CHECK_FALSE(record.exit_status);
}

TEST_CASE("an unregistered job has the scheduler's walltime, and no peak", "[lifecycle]") {
  FinishedJob finished = make_finished_job();
  finished.checkpoint = {.job = finished.checkpoint.job};
  RecordingSink sink;
  const Record record = finalize_job(finished, sink);
  CHECK(record.walltime == 99s);
  CHECK(record.verdict == Verdict::unmeasured);
}

TEST_CASE("a sister stores its own ledger line, and sends no report", "[lifecycle]") {
  FinishedJob finished = make_finished_job();
  finished.checkpoint.job.role = NodeRole::sister;
  finished.checkpoint.job.node = "n2";
  RecordingSink sink;
  finalize_job(finished, sink);
  CHECK(sink.ledger_line.role == NodeRole::sister);
  CHECK(sink.ledger_line.record.nodes.at(0).name == "n2");
  CHECK(sink.report.empty());
}

TEST_CASE("a standalone job has one node and no gap", "[lifecycle]") {
  FinishedJob finished = make_finished_job();
  finished.standalone = true;
  finished.checkpoint.key.clear();
  finished.checkpoint.snapshot.complete = false;
  const Record record = build_final_record(finished).record;
  CHECK(record.standalone);
  CHECK(record.walltime == 100s);
  REQUIRE(record.nodes.size() == 1);
  CHECK(record.nodes[0].measurement.gaps.empty());
}

}  // namespace
}  // namespace pbsmem
