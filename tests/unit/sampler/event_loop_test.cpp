#include <future>

#include "codec/message.hpp"
#include "sampler/fake_sampler.hpp"

namespace pbsmem::test {
namespace {

using TaskKind = HelperTask::Kind;

TEST_CASE("a job is registered, stopped and released", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  const Checkpoint registered = sampler.start_job(100, 300_MiB);
  REQUIRE(sampler.loop->handle_request(RegisterRequest{registered}));
  REQUIRE(sampler.loop->get_jobs().size() == 1);
  sampler.run_loop_for_duration(1s);
  const auto saved = sampler.context.store.load_checkpoints().checkpoints;
  CHECK(saved.at(0).snapshot.measurement.peaks.rss == 300_MiB);

  const HookReply reply = sampler.loop->handle_request(StopRequest{"100.head"});
  CHECK(reply.value().value().snapshot.measurement.peaks.rss == 300_MiB);
  CHECK(sampler.loop->get_jobs().at(0)->get_state() == JobState::stopped);

  REQUIRE(sampler.loop->handle_request(ReleaseRequest{registered.key}));
  sampler.run_loop_for_duration(200ms);
  CHECK(sampler.loop->get_jobs().empty());
  CHECK(sampler.context.store.load_checkpoints().checkpoints.empty());

  sampler.run_loop_for_duration(55s, 5s);
  CHECK_FALSE(sampler.exit_code);
  sampler.run_loop_for_duration(15s, 5s);
  CHECK(sampler.exit_code == WorkerExitCode::idle);
  CHECK_FALSE(path_exists(sampler.context.store.get_socket_path()));
}

TEST_CASE("an invalid request gets an error reply", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  const auto [request, expected_error] = GENERATE(table<std::string, std::string>({
      {encode_message({.kind = 99}), "unknown request kind 99"},
      {"garbage", "invalid message"},
      {encode_request(StopRequest{"5.head"}), "job 5.head is not registered"},
      {encode_request(ReleaseRequest{"5.head+1"}), "no job has the key 5.head+1"},
      {encode_request(RegisterRequest{{.key = "../x", .job = {.id = "5.head"}}}), "key '../x'"},
  }));
  auto reply = std::async(std::launch::async, [&, bytes = request] {
    const Deadline deadline = Clock::now() + 60s;
    const Fd connection = connect_socket(sampler.context.store.get_socket_path(), deadline);
    return exchange_messages(connection, bytes, deadline).and_then(decode_reply);
  });
  while (reply.wait_for(1ms) != std::future_status::ready) sampler.loop->run_iteration();
  const HookReply result = reply.get();
  REQUIRE_FALSE(result);
  CAPTURE(result.error());
  CHECK(result.error().contains(expected_error));
}

TEST_CASE("an orphan's finalization is retried until the job is released", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  const Checkpoint registered = sampler.start_job(100, 300_MiB);
  sampler.remove_process(100);
  sampler.run_loop_for_duration(290s, 5s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 0);

  sampler.launcher.fails_launches = true;
  sampler.run_loop_for_duration(60s, 5s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) > 1);
  CHECK(sampler.launcher.tasks.back().checkpoint.snapshot.measurement.peaks.rss == 300_MiB);

  sampler.launcher = {};
  sampler.run_loop_for_duration(100s, 5s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 1);
  sampler.run_loop_for_duration(100s, 5s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 2);
  CHECK(sampler.context.store.load_checkpoints().checkpoints.size() == 1);

  REQUIRE(sampler.loop->handle_request(ReleaseRequest{registered.key}));
  sampler.run_loop_for_duration(300s, 5s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 2);
}

TEST_CASE("a job without processes is no orphan while its job file exists", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  sampler.files.write_file("100.head.JB", "unparsable");
  sampler.start_job(100, 1_MiB);
  sampler.remove_process(100);
  sampler.run_loop_for_duration(20min, 15s);
  CHECK(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 0);
}

TEST_CASE("a rerun orphans the earlier run, and gets the next stop request", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  const Checkpoint first_run = sampler.start_job(100, 1_MiB);
  const Checkpoint second_run = sampler.start_job(100, 1_MiB);
  REQUIRE(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 1);
  CHECK(sampler.launcher.tasks.back().checkpoint.key == first_run.key);
  CHECK(sampler.loop->handle_request(StopRequest{"100.head"}).value()->key == second_run.key);
}

TEST_CASE("a retained ledger line survives a restart of the worker", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  const Checkpoint registered = sampler.start_job(100, 1_MiB);
  REQUIRE(sampler.loop->handle_request(RetainRequest{registered.key, "line\n"}));
  sampler.run_loop_for_duration(1s);
  sampler.restart_loop();
  sampler.run_loop_for_duration(100ms);
  REQUIRE(sampler.launcher.count_tasks(TaskKind::finalize_orphan) == 1);
  CHECK(sampler.launcher.tasks.back().checkpoint.pending_ledger_line == "line\n");
}

TEST_CASE("the sampler stays, and retries, while a ledger line is spooled", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  sampler.files.write_file("state/ledger-spool/line", "");
  sampler.run_loop_for_duration(150s, 5s);
  CHECK_FALSE(sampler.exit_code);
  CHECK(sampler.launcher.count_tasks(TaskKind::replay_ledger_spool) == 10);
  std::filesystem::remove(sampler.files / "state/ledger-spool/line");
  sampler.run_loop_for_duration(15s, 5s);
  CHECK(sampler.exit_code == WorkerExitCode::idle);
}

TEST_CASE("a replaced executable ends the worker with complete checkpoints", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  sampler.start_job(100, 300_MiB);
  replace_file(sampler.files / "sampler", "version 2");
  sampler.run_loop_for_duration(20s, 5s);
  CHECK(sampler.exit_code == WorkerExitCode::upgrade);
  const Checkpoint saved = sampler.context.store.load_checkpoints().checkpoints.at(0);
  CHECK(saved.snapshot.complete);
  CHECK(saved.snapshot.measurement.peaks.rss == 300_MiB);
}

TEST_CASE("jobs move to a new state_dir only if it is usable", "[sampler]") {
  if (!check_root_privileges()) return;
  FakeSampler sampler;
  sampler.start_job(100, 300_MiB);
  const auto configure_state_directory = [&](const std::string& name) {
    replace_file(sampler.files / "pbsmem.conf", "state_dir = " + (sampler.files / name).native());
    sampler.run_loop_for_duration(15s, 5s);
  };
  configure_state_directory("sampler/not-a-directory");
  CHECK_FALSE(sampler.exit_code);
  configure_state_directory("moved");
  CHECK(sampler.exit_code == WorkerExitCode::idle);
  CHECK(sampler.launcher.count_tasks(TaskKind::migrate_job) == 1);
  CHECK(CheckpointStore(sampler.files / "moved").load_checkpoints().checkpoints.size() == 1);
  CHECK(sampler.context.store.load_checkpoints().checkpoints.empty());
}

}  // namespace
}  // namespace pbsmem::test
