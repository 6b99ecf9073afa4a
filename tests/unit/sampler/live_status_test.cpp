#include "codec/record_json.hpp"
#include "codec/status_json.hpp"
#include "render/metrics.hpp"
#include "render/status_text.hpp"
#include "sampler/fake_sampler.hpp"

namespace pbsmem::test {
namespace {

constexpr const char* kAllowanceConfig = "policy = warn\nram_per_core = 100mb\n";

TEST_CASE("an alert is off by default, and raised once across restarts", "[sampler]") {
  if (!check_root_privileges()) return;
  const std::string setting = GENERATE("", "alert = log\n");
  FakeSampler sampler(kAllowanceConfig + setting);
  sampler.start_job(100, 95_MiB);
  sampler.run_loop_for_duration(3s);
  sampler.loop->save_final_checkpoints(true);
  sampler.restart_loop();
  sampler.run_loop_for_duration(3s);
  CHECK(sampler.launcher.count_tasks(HelperTask::Kind::alert_user) == !setting.empty());
}

/// Reports a process that retries a refused allocation.
struct RefusalObserver final : JobObserver {
  void handle_process_sample(const ProcessObservation& /*process*/, Seconds /*elapsed*/) override {}
  void handle_process_exit(const ProcessObservation& /*process*/,
                           const std::optional<ExitEvent>& /*record*/,
                           Seconds /*elapsed*/) override {}
  void fill_measurement(Measurement& measurement) const override {
    measurement.allocation_failures = std::vector<AllocationFailure>{
        {.at = 0s, .last_at = 3s, .command = "R secret.R", .program = "R", .count = 100}};
  }
};

TEST_CASE("a stalled job gets one alert, or one line on its terminal", "[sampler]") {
  if (!check_root_privileges()) return;
  const bool is_interactive = GENERATE(false, true);
  FakeSampler sampler(is_interactive ? "" : "alert = mail\n");
  sampler.set_usage(100, 1_MiB);
  Checkpoint checkpoint = sampler.make_checkpoint(100);
  checkpoint.job.interactive = is_interactive;
  checkpoint.planned_limits.address_space = 1_GiB;
  REQUIRE(sampler.loop->handle_request(RegisterRequest{checkpoint}));
  sampler.loop->get_jobs().at(0)->get_monitor()->add_observer(std::make_shared<RefusalObserver>());
  sampler.run_loop_for_duration(10s, 500ms);
  REQUIRE(sampler.launcher.tasks.size() == 1);
  const HelperTask& task = sampler.launcher.tasks.front();
  CHECK(task.kind ==
        (is_interactive ? HelperTask::Kind::notify_terminal : HelperTask::Kind::alert_user));
  CHECK(task.argument.contains("has stalled"));
  CHECK(task.argument.contains("secret") == is_interactive);
}

TEST_CASE("a peak that the record marks as a lower bound is marked in the status", "[sampler]") {
  if (!check_root_privileges()) return;
  const bool has_gap = GENERATE(false, true);
  FakeSampler sampler;
  sampler.start_job(100, 95_MiB);
  if (has_gap) sampler.run_loop_for_duration(1min, 1min);
  const NodeStatus node = parse_node_status(sampler.loop->handle_query(0, StatusQuery{})());
  const Record record = parse_record(sampler.loop->handle_query(0, RecordQuery{"100"})());
  CHECK(record.nodes.at(0).measurement.peaks.at_least == has_gap);
  CHECK(node.jobs.at(0).peak_is_lower_bound == has_gap);
  CHECK(render_status_table({node}, {}, {}).contains(">=95 MiB") == has_gap);
  CHECK(render_metrics(node.jobs, {}, {}).contains("queue=\"\"} 1\n") == has_gap);
}

TEST_CASE("a query shows a job only to its user and to root", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  sampler.start_job(100, 95_MiB);
  sampler.loop->get_jobs().at(0)->get_monitor()->get_selector().uid = 1000;
  const uid_t uid = GENERATE(0U, 1000U, 1001U);
  const NodeStatus node = parse_node_status(sampler.loop->handle_query(uid, StatusQuery{})());
  const std::string record = sampler.loop->handle_query(uid, RecordQuery{"100"})();
  if (uid == 1001) {
    CHECK((node.jobs.empty() && record.empty()));
  } else {
    CHECK(node.jobs.at(0).rss == 95_MiB);
    CHECK(parse_record(record).nodes.at(0).measurement.peaks.rss == 95_MiB);
  }
}

}  // namespace
}  // namespace pbsmem::test
