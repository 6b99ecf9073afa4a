#include "sampler/supervisor.hpp"

#include "base/error.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

TEST_CASE("the supervisor retries a failed fork indefinitely", "[sampler]") {
  int attempt_count = 0;
  const auto run_worker = [&] {
    if (++attempt_count <= 100) throw Error("fork: Cannot allocate memory");
    return WorkerResult{std::to_underlying(WorkerExitCode::upgrade)};
  };
  CHECK(supervise_workers({run_worker, [](const std::string&, Clock::duration) {}}) ==
        WorkerExitCode::upgrade);
}

TEST_CASE("the supervisor exits after 10 immediate crashes in a row", "[sampler]") {
  int crash_count = 0;
  const auto run_worker = [&] { return WorkerResult{139, ++crash_count == 5 ? 60s : 0s}; };
  CHECK(supervise_workers({run_worker, [](const std::string&, Clock::duration) {}}) ==
        WorkerExitCode::terminated);
  CHECK(crash_count == 15);
}

TEST_CASE("a helper task whose fork fails is launched later, once", "[sampler]") {
  std::deque<std::string> packets{"a", "b", "c"};
  std::string launched;
  bool fails_fork = true;
  const auto launch_task = [&](const std::string& packet) {
    if (packet == "b" && std::exchange(fails_fork, false)) throw Error("fork");
    launched += packet;
  };
  launch_pending_tasks(packets, launch_task);
  CHECK(launched == "a");
  launch_pending_tasks(packets, launch_task);
  CHECK(launched == "abc");
}

}  // namespace
}  // namespace pbsmem
