// Failures that are specific to the threaded worker. They are injected by interposing libc
// functions, which call libc's unless a test has set a handler.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>
#include <thread>

#include "base/log.hpp"
#include "kernel/control.hpp"
#include "rpc/socket.hpp"
#include "sampler/worker.hpp"
#include "support/catch.hpp"
#include "support/root.hpp"
#include "support/tree.hpp"

namespace {

/// Runs once, inside this thread's next openlog().
thread_local std::function<void()> openlog_handler;

/// If not 0, prlimit() fails with EPERM in this process, and stops any child that calls it.
std::atomic<pid_t> unprivileged_pid = 0;

}  // namespace

extern "C" void intercept_openlog(const char* ident, int options, int facility) asm("openlog");
extern "C" int intercept_prlimit(pid_t pid, int resource, const rlimit* new_limit,
                                 rlimit* old_limit) asm("prlimit");

void intercept_openlog(const char* ident, int options, int facility) {
  reinterpret_cast<decltype(&intercept_openlog)>(dlsym(RTLD_NEXT, "openlog"))(ident, options,
                                                                              facility);
  if (const auto handler = std::exchange(openlog_handler, nullptr)) handler();
}

int intercept_prlimit(pid_t pid, int resource, const rlimit* new_limit, rlimit* old_limit) {
  if (unprivileged_pid == 0) {
    return static_cast<int>(syscall(SYS_prlimit64, pid, resource, new_limit, old_limit));
  }
  if (getpid() != unprivileged_pid) kill(getpid(), SIGSTOP);
  errno = EPERM;
  return -1;
}

namespace pbsmem {
namespace {

/// Calls `work` while another thread is inside log_message(), between openlog() and syslog().
void run_during_log_message(const std::function<void()>& work) {
  std::promise<void> opened;
  std::promise<void> finished;
  const std::jthread logger([&] {
    openlog_handler = [&] {
      opened.set_value();
      finished.get_future().wait();
    };
    log_message(Severity::info, "unit test");
  });
  opened.get_future().wait();
  work();
  finished.set_value();
}

TEST_CASE("a thread cannot reset the syslog ident while another logs", "[sampler]") {
  std::future<void> second_message;
  run_during_log_message([&] {
    second_message = std::async(std::launch::async, log_message, Severity::info, "unit test");
    CHECK(second_message.wait_for(100ms) == std::future_status::timeout);
  });
  second_message.get();
}

TEST_CASE("the worker's child does not deadlock on another thread's syslog lock", "[sampler]") {
  if (!test::check_root_privileges()) return;
  const bool program_exists = GENERATE(true, false);
  const test::TemporaryFileTree tree;
  if (program_exists) replace_file(tree / "sampler", "#!/bin/sh\n: >\"$1/started\"\n", 0700);
  const WorkerContext context{CheckpointStore(tree / "state"), {tree / "sampler"}};
  run_during_log_message([&] {
    // The child holds the writer until it exits.
    Pipe exit_pipe = make_pipe();
    fcntl(exit_pipe.writer.get(), F_SETFD, 0);
    start_new_supervisor(context);
    exit_pipe.writer.reset();
    std::vector<pollfd> hangup{{exit_pipe.reader.get(), POLLIN, 0}};
    const bool has_exited = poll_until(hangup, Clock::now() + 1min);
    CHECK(has_exited);
    if (has_exited) wait(nullptr);
  });
  CHECK(path_exists(tree / "state/started") == program_exists);
}

TEST_CASE("a prlimit child that its owner stops does not hold the listening socket", "[sampler]") {
  const test::TemporaryFileTree tree;
  Fd listener = create_listener(tree / "socket", geteuid());
  const ProcFs proc;
  unprivileged_pid = getpid();
  const auto result = limit_address_space(proc, proc.read_stat(getpid()).value().id, 1_GiB);
  unprivileged_pid = 0;
  CHECK(result.error_or({}) == std::errc::timed_out);

  siginfo_t stopped_child{};
  REQUIRE(waitid(P_ALL, 0, &stopped_child, WSTOPPED) == 0);
  listener.reset();
  CHECK_FALSE(connect_socket(tree / "socket", Clock::now()));
  kill(stopped_child.si_pid, SIGKILL);
  waitpid(stopped_child.si_pid, nullptr, 0);
}

}  // namespace
}  // namespace pbsmem
