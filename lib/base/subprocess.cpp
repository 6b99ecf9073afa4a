#include "base/subprocess.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"

namespace pbsmem {
namespace {

constexpr int kResultFd = 3;
constexpr int kExceptionStatus = 1;

pid_t fork_process_or_throw() {
  const pid_t pid = fork();
  if (pid < 0) throw_errno("fork");
  return pid;
}

pid_t start_task(const std::function<std::string()>& work, int result_fd) {
  const pid_t parent = getpid();
  if (const pid_t pid = fork_process_or_throw(); pid > 0) {
    setpgid(pid, pid);
    return pid;
  }
  int status = 0;
  std::string text;
  try {
    setpgid(0, 0);
    // A separate process group misses the signal that kills a hook. switch_user() renews this.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(kExceptionStatus);
    close_inherited_fds(result_fd);
    text = work();
  } catch (const std::exception& error) {
    text = error.what();
    status = kExceptionStatus;
  }
  try {
    write_all(kResultFd, text, "result");
  } catch (const Error&) {
    status = kExceptionStatus;
  }
  _exit(status);
}

/// Leaves the caller's session, runs `work` and exits.
[[noreturn]] void run_in_new_session(const std::function<void()>& work) {
  try {
    setsid();
    work();
  } catch (const std::exception& error) {
    log_message(Severity::error, error.what());
  }
  _exit(0);
}

/// False at the end of the stream.
bool read_available_bytes(const ChildProcess::OutputCapture& stream, Bytes limit) {
  std::array<char, 16384> buffer;
  const ssize_t size = TEMP_FAILURE_RETRY(read(stream.fd, buffer.data(), buffer.size()));
  if (size > 0 && std::ssize(*stream.text) < limit.count()) {
    stream.text->append(buffer.data(), size);
  }
  return size > 0;
}

}  // namespace

ChildProcess::~ChildProcess() {
  if (pid_ > 0) kill(-pid_, SIGKILL);
}

std::optional<int> ChildProcess::wait_for_exit(std::vector<OutputCapture> streams, Bytes limit,
                                               Deadline deadline) {
  std::optional<int> status;
  for (auto backoff = 20us;;) {
    int wait_status = 0;
    if (const pid_t reaped = status ? 0 : waitpid(pid_, &wait_status, WNOHANG); reaped != 0) {
      const pid_t pid = std::exchange(pid_, 0);
      if (reaped < 0) throw_errno(fmt::format("waitpid({})", pid));
      status = convert_to_shell_status(wait_status);
    }
    std::vector<pollfd> poll_fds;
    poll_fds.reserve(streams.size());
    for (const OutputCapture& stream : streams) poll_fds.push_back({stream.fd, POLLIN, 0});
    // A daemon that outlives the child can hold a stream open, so EOF is not awaited.
    const int timeout = status || streams.empty() ? 0 : std::min(get_poll_timeout_ms(deadline), 20);
    const int ready = poll(poll_fds.data(), poll_fds.size(), timeout);
    for (std::size_t i = poll_fds.size(); i-- > 0;) {
      if (poll_fds[i].revents != 0 && !read_available_bytes(streams[i], limit)) {
        streams.erase(streams.begin() + static_cast<std::ptrdiff_t>(i));
      }
    }
    if (ready == 0 && status) return status;
    // A caller that arrives after the deadline still gets the result of a child that finished in
    // time.
    if (Clock::now() >= deadline + (ready > 0 || status || streams.empty() ? 50ms : 0ms)) {
      return status;
    }
    if (poll_fds.empty()) {
      std::this_thread::sleep_for(backoff);
      backoff = std::min<std::chrono::microseconds>(backoff * 3 / 2, 10ms);
    }
  }
}

ForkedTask::ForkedTask(const std::function<std::string()>& work)
    : pipe_(make_pipe()), child_(start_task(work, pipe_.writer.get())) {
  pipe_.writer.reset();
}

std::string ForkedTask::wait_for_result(Deadline deadline) {
  std::string text;
  const auto status = child_.wait_for_exit({{pipe_.reader.get(), &text}}, 256_MiB, deadline);
  if (!status) throw Error("the child process timed out");
  if (*status == kExceptionStatus) throw Error(text);
  if (*status != 0) throw Error(fmt::format("the child process exited with status {}", *status));
  return text;
}

void log_message_async(Severity severity, std::string_view text) {
  try {
    run_detached_function([&] {
      set_alarm(1min);
      log_message(severity, text);
    });
  } catch (const Error&) {
    return;  // fork failed, and syslog() here could block
  }
}

void run_detached_function(const std::function<void()>& work, int keep) {
  if (const pid_t pid = fork_process_or_throw(); pid > 0) {
    TEMP_FAILURE_RETRY(waitpid(pid, nullptr, 0));
    return;
  }
  run_in_new_session([&] {
    if (fork_process_or_throw() > 0) return;
    close_inherited_fds(keep);
    reset_signals();
    work();
  });
}

void start_detached_child(const std::function<void()>& work, int keep) {
  if (fork_process_or_throw() > 0) return;
  run_in_new_session([&] {
    close_inherited_fds(keep);
    reset_signals();
    work();
  });
}

void set_alarm(Clock::duration timeout) {
  alarm(static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(timeout).count()));
}

int convert_to_shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

sigset_t make_signal_set(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  return signals;
}

void reset_signals() {
  for (int number = 1; number < SIGRTMIN; ++number) signal(number, SIG_DFL);
  const sigset_t none = make_signal_set({});
  sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace pbsmem
