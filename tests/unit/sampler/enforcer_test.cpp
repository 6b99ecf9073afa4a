#include <csignal>

#include "sampler/fake_sampler.hpp"

namespace pbsmem::test {
namespace {

std::string make_policy_config(std::string_view mode) {
  return fmt::format("policy = {}\nram_per_core = 100mb\npolicy_grace = 10s\n", mode);
}

void set_available_memory(const FakeSampler& sampler, Bytes available) {
  sampler.tree.write_file("meminfo", fmt::format("MemTotal: 67108864 kB\nMemAvailable: {} kB\n",
                                                 available.count() / 1024));
}

TEST_CASE("SIGTERM comes within 1 s of the grace period, and SIGKILL 5 s later", "[sampler]") {
  if (!check_root_privileges()) return;
  const NodeRole role = GENERATE(NodeRole::first, NodeRole::sister);
  FakeSampler sampler(make_policy_config("kill"));
  sampler.start_job(100, 50_MiB);
  const Checkpoint registered = sampler.start_job(200, 200_MiB, role);
  sampler.run_loop_for_duration(9800ms);
  CHECK(sampler.launcher.is_memory_locked);
  CHECK(sampler.launcher.signals.empty());
  sampler.run_loop_for_duration(1s);
  CHECK(sampler.launcher.signals == std::vector{std::pair(200, SIGTERM)});
  CHECK(sampler.launcher.count_tasks(HelperTask::Kind::delete_job) == (role == NodeRole::sister));

  // A process that outlives the epilogue still gets SIGKILL.
  const auto breach = sampler.loop->handle_request(StopRequest{"200.head"}).value()->breach;
  CHECK((breach && breach->killed && breach->used == 200_MiB && breach->allowance == 100_MiB));
  REQUIRE(sampler.loop->handle_request(ReleaseRequest{registered.key}));
  sampler.run_loop_for_duration(5s);
  CHECK(sampler.launcher.has_sent_signal(200, SIGKILL));
  CHECK_FALSE(sampler.launcher.has_sent_signal(100, SIGKILL));
}

TEST_CASE("warn notifies once, and audit only records the breach", "[sampler]") {
  if (!check_root_privileges()) return;
  const std::string mode = GENERATE("warn", "audit");
  FakeSampler sampler(make_policy_config(mode));
  sampler.start_job(100, 200_MiB);
  sampler.run_loop_for_duration(40s, 500ms);
  CHECK(sampler.launcher.signals.empty());
  CHECK(sampler.launcher.count_tasks(HelperTask::Kind::warn_user) == (mode == "warn"));
  const auto breach = sampler.loop->get_jobs().at(0)->get_checkpoint().breach;
  CHECK((breach && !breach->killed && breach->audit == (mode == "audit")));
}

TEST_CASE("under pressure, victims are killed one at a time by their excess", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler(make_policy_config("kill"));
  sampler.start_job(100, 150_MiB);
  sampler.start_job(200, 900_MiB);
  set_available_memory(sampler, 2_GiB);
  sampler.run_loop_for_duration(3s);
  CHECK(sampler.launcher.signals == std::vector{std::pair(200, SIGTERM)});
  sampler.remove_process(200);
  sampler.run_loop_for_duration(1s);
  CHECK(sampler.launcher.has_sent_signal(100, SIGTERM));
}

TEST_CASE("a configuration change applies to a running job", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler(make_policy_config("kill"));
  sampler.start_job(100, 200_MiB);
  sampler.write_config(make_policy_config("off"));
  sampler.run_loop_for_duration(20s, 500ms);
  CHECK(sampler.launcher.signals.empty());
}

TEST_CASE("an earlier victim does not delay the first emergency kill", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler(make_policy_config("kill"));
  sampler.start_job(100, 200_MiB);
  sampler.run_loop_for_duration(11s, 500ms);
  REQUIRE(sampler.launcher.has_sent_signal(100, SIGTERM));
  sampler.remove_process(100);
  sampler.start_job(200, 200_MiB);
  set_available_memory(sampler, 2_GiB);
  sampler.run_loop_for_duration(1s, 1s);
  const EnforcementStateMachine& enforcement = sampler.loop->get_jobs().at(1)->enforcement;
  CHECK(enforcement.is_confirming_breach());
}

}  // namespace
}  // namespace pbsmem::test
