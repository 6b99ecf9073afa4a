// The event loop on a fake /proc, with a manual clock and a launcher that only records its calls.
#pragma once

#include <algorithm>
#include <thread>

#include "sampler/event_loop.hpp"
#include "support/fake_proc.hpp"
#include "support/root.hpp"

namespace pbsmem::test {

struct ManualClock final : SamplerClock {
  Instant get_time() const override { return now; }
  bool wait_for_events(std::vector<pollfd>& descriptors, Deadline /*deadline*/) override {
    return poll(descriptors.data(), descriptors.size(), 0) > 0;
  }

  Instant now = Instant{} + 1h;
};

struct RecordingLauncher final : ProcessLauncher {
  bool launch_task(const HelperTask& task) override {
    tasks.push_back(task);
    return !fails_launches;
  }
  bool send_signal(ProcessId process, int signal) override {
    signals.emplace_back(process.pid, signal);
    return true;
  }
  bool set_address_space_limit(ProcessId /*process*/, Bytes /*size*/) override { return true; }
  void lock_own_memory() override { is_memory_locked = true; }

  auto count_tasks(HelperTask::Kind kind) const {
    return std::ranges::count(tasks, kind, &HelperTask::kind);
  }
  bool has_sent_signal(pid_t pid, int signal) const {
    return std::ranges::contains(signals, std::pair(pid, signal));
  }

  std::vector<HelperTask> tasks;
  std::vector<std::pair<pid_t, int>> signals;
  bool fails_launches = false;
  bool is_memory_locked = false;
};

struct FakeSampler : FakeProc {
  explicit FakeSampler(const std::string& config = "") {
    write_config(config);
    files.write_file("sampler", "version 1");
    restart_loop();
  }

  void write_config(const std::string& text) const {
    replace_file(files / "pbsmem.conf",
                 fmt::format("state_dir = {}\n{}", context.store.get_path().native(), text));
  }

  void restart_loop() {
    loop.emplace(context, SamplerPaths{files / "sampler", files / "pbsmem.conf"}, listener.get());
  }

  /// The job's only process is `pid`, and its id is "`pid`.head".
  Checkpoint make_checkpoint(pid_t pid, NodeRole role = NodeRole::first) const {
    const std::string id = fmt::format("{}.head", pid);
    return {.key = fmt::format("{}+{}", id, clock.now.time_since_epoch().count()),
            .job = {.role = role,
                    .id = id,
                    .user = "root",
                    .node = "n1",
                    .hosts = {{"n1", 1}},
                    .job_file = files / (id + ".JB")},
            .boot_id = get_boot_id(),
            .start = clock.now,
            .start_ticks = 400,
            .starter = ProcessId{pid, FakeProcess{}.started}};
  }

  void set_usage(pid_t pid, Bytes size) {
    write_process({.pid = pid, .anonymous = size, .session = pid, .faults = ++fault_count});
  }

  Checkpoint start_job(pid_t pid, Bytes size, NodeRole role = NodeRole::first) {
    set_usage(pid, size);
    const Checkpoint checkpoint = make_checkpoint(pid, role);
    context.store.save_checkpoint(checkpoint);
    REQUIRE(loop->handle_request(RegisterRequest{checkpoint}));
    run_loop_for_duration(100ms);
    return checkpoint;
  }

  /// Runs one iteration for each `step` of the manual clock.
  void run_loop_for_duration(Clock::duration duration, Clock::duration step = 100ms) {
    for (const Instant end = clock.now + duration; clock.now < end && !exit_code;) {
      clock.now += step;
      exit_code = loop->run_iteration();
      wait_for_pool();
    }
  }

  /// Returns once the pool has run all earlier tasks, and their callbacks.
  void wait_for_pool() {
    for (ThreadPool* pool : {&monitor.get_thread_pool(), &monitor.get_measurement_pool()}) {
      for (; !pool->is_idle(); pool->run_completions()) {
        pool->add_thread_if_stalled();
        std::this_thread::sleep_for(50us);
      }
    }
  }

  const TemporaryFileTree files;
  ManualClock clock;
  RecordingLauncher launcher;
  NodeMonitor monitor{proc, std::nullopt};
  const SamplerContext context{monitor, clock, launcher, CheckpointStore(files / "state")};
  const Fd listener = create_listener(context.store.get_socket_path(), geteuid());
  std::optional<SamplerEventLoop> loop;
  std::optional<WorkerExitCode> exit_code;
  std::int64_t fault_count = 0;
};

}  // namespace pbsmem::test
