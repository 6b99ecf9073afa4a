// Forked children with a deadline, for work that may block or needs other credentials.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/log.hpp"
#include "base/time.hpp"

namespace pbsmem {

/// Owns a child that leads its own process group. One that has not finished is killed with its
/// group and not waited for, since a process blocked on a hung mount may never exit.
class ChildProcess {
 public:
  /// A pipe to read, and the buffer for its content.
  struct OutputCapture {
    int fd;
    std::string* text;
  };

  explicit ChildProcess(pid_t pid) : pid_(pid) {}
  ChildProcess(ChildProcess&& other) noexcept : pid_(std::exchange(other.pid_, 0)) {}
  ~ChildProcess();

  /// Collects the streams, up to `limit` each, until the child ends. Returns its status as a shell
  /// gives it, or nothing once the deadline has passed.
  std::optional<int> wait_for_exit(std::vector<OutputCapture> streams, Bytes limit,
                                   Deadline deadline);

 private:
  pid_t pid_;
};

/// A function running in a forked child, which inherits no descriptor. Only for a process that has
/// one thread.
class ForkedTask {
 public:
  explicit ForkedTask(const std::function<std::string()>& work);

  /// What the function returned. Throws Error if it threw, crashed or timed out.
  std::string wait_for_result(Deadline deadline);

 private:
  Pipe pipe_;
  ChildProcess child_;
};

/// Logs from a detached process, which gives a stalled syslog daemon a minute.
void log_message_async(Severity severity, std::string_view text);

/// Runs `work` in a session of its own that inherits no descriptor but `keep`, as 3. Returns once
/// it has left the caller's process group, which OpenPBS kills when a hook exits.
void run_detached_function(const std::function<void()>& work, int keep = -1);
/// The same with one fork instead of two, and no wait. Only for a caller that exits soon, since
/// the child is not reaped, and whose process group is not killed then.
void start_detached_child(const std::function<void()>& work, int keep = -1);

/// Terminates this process with SIGALRM after `timeout`.
void set_alarm(Clock::duration timeout);

/// The exit code, or 128 + the signal.
int convert_to_shell_status(int wait_status);

sigset_t make_signal_set(std::initializer_list<int> numbers);

/// Sets every signal to its default action, and unblocks all.
void reset_signals();

}  // namespace pbsmem
