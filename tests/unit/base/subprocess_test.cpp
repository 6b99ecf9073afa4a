#include "base/subprocess.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/thread_pool.hpp"
#include "base/user.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"

namespace pbsmem {

TEST_CASE("a failed waitpid is an error, not exit status 0") {
  const pid_t pid = fork();
  if (pid == 0) _exit(3);
  REQUIRE(waitpid(pid, nullptr, 0) == pid);
  CHECK(test::capture_error_message([pid] {
          ChildProcess(pid).wait_for_exit({}, 0_B, Clock::now() + 1min);
        }).contains_text("waitpid"));
}

TEST_CASE("a forked task is killed with its parent, also after a change of credentials") {
  const bool changes_user = GENERATE(false, true) && geteuid() == 0;
  // The task closes inherited descriptors, so it opens the FIFO by name.
  const TemporaryDirectory directory(std::filesystem::temp_directory_path());
  const auto fifo_path = directory.get_path() / "fifo";
  REQUIRE(mkfifo(fifo_path.c_str(), 0600) == 0);
  const pid_t parent = fork();
  if (parent == 0) {
    ForkedTask([&] {
      const Fd fifo = open_file(fifo_path, O_WRONLY);
      if (changes_user) switch_ids(54321, 54321);
      write_all(fifo.get(), "x", "fifo");
      sleep(120);
      return "";
    }).wait_for_result(Clock::now() + 2min);
    _exit(0);
  }
  const Fd fifo = open_file(fifo_path, O_RDONLY);
  char byte = 0;
  REQUIRE(read(fifo.get(), &byte, 1) == 1);
  kill(parent, SIGKILL);
  waitpid(parent, nullptr, 0);
  pollfd hangup{fifo.get(), POLLIN, 0};
  CHECK(poll(&hangup, 1, 60'000) == 1);
}

TEST_CASE("a thread pool completion runs while the next task is blocked") {
  ThreadPool pool;
  const auto pipe = std::make_shared<Pipe>(make_pipe());
  bool has_completed = false;
  pool.submit_task([] { return 0; }, [&](std::optional<int>) { has_completed = true; });
  pool.submit_task(
      [pipe] {
        char byte = 0;
        return read(pipe->reader.get(), &byte, 1);
      },
      [](std::optional<ssize_t>) {});
  while (!has_completed) {
    std::vector<pollfd> completion{{pool.get_completion_fd(), POLLIN, 0}};
    const Instant timer = pool.add_thread_if_stalled();
    REQUIRE(
        (poll_until(completion, std::min(timer, Clock::now() + 1min)) || timer != Instant::max()));
    pool.run_completions();
  }
  write_all(pipe->writer.get(), "x", "pipe");
}

TEST_CASE("a thread pool completion that is not urgent runs without a wake-up") {
  ThreadPool pool;
  std::optional<int> result;
  pool.submit_task([] { return 7; }, [&result](std::optional<int> value) { result = value; },
                   [](int value) { return value != 7; });
  for (; !result; pool.run_completions()) {
    pool.add_thread_if_stalled();
    std::vector<pollfd> completion{{pool.get_completion_fd(), POLLIN, 0}};
    REQUIRE_FALSE(poll_until(completion, Clock::now() + 5ms));
  }
  CHECK(result == 7);
}

TEST_CASE("a thread pool task that throws still completes, and later tasks run") {
  ThreadPool pool;
  std::vector<std::optional<int>> results;
  const auto store_result = [&results](std::optional<int> result) { results.push_back(result); };
  pool.submit_task([]() -> int { throw Error("injected failure"); }, store_result);
  pool.submit_task([] { return 7; }, store_result);
  for (const Deadline deadline = Clock::now() + 1min;
       results.size() < 2 && Clock::now() < deadline;) {
    std::vector<pollfd> completion{{pool.get_completion_fd(), POLLIN, 0}};
    poll_until(completion, std::min(pool.add_thread_if_stalled(), deadline));
    pool.run_completions();
  }
  std::ranges::sort(results);
  CHECK(results == std::vector<std::optional<int>>{std::nullopt, 7});
}

}  // namespace pbsmem
