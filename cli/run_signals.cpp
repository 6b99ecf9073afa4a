#include "cli/run_signals.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <thread>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "cli/run_terminal.hpp"

namespace pbsmem::cli {
namespace {

/// `timeout` signals its child and then the group, and may be preempted between the two calls.
constexpr auto kGroupSignalWindow = 100ms;

sigset_t make_forwarded_signal_set() {
  return make_signal_set(
      {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGXCPU});
}

/// Writes each signal's number to `writer_fd`, until its reader closes.
[[noreturn]] void run_sentinel(int writer_fd) {
  constexpr int kWriterFd = 3;
  close_inherited_fds(writer_fd);
  // A signal that selects pbsmem by name or command line must not look like one to the group.
  prctl(PR_SET_NAME, "signal-sentinel");
  std::fill_n(program_invocation_name,
              try_read_file("/proc/self/cmdline", 16_MiB).value_or("").size(), '\0');
  const sigset_t signals = make_forwarded_signal_set();
  std::array<pollfd, 2> requests{{{signalfd(-1, &signals, 0), POLLIN, 0}, {kWriterFd, 0, 0}}};
  for (signalfd_siginfo info{}; poll(requests.data(), requests.size(), -1) > 0 &&
                                requests[1].revents == 0 &&
                                read(requests[0].fd, &info, sizeof info) > 0;) {
    std::ignore = write(kWriterFd, &info.ssi_signo, sizeof info.ssi_signo);
  }
  _exit(0);
}

/// Forks twice, since this process's descendants are measured as the job.
Fd start_sentinel() {
  Pipe pipe = make_pipe();
  const pid_t pid = fork();
  if (pid < 0) throw_errno("fork");
  if (pid == 0) {
    if (fork() == 0) run_sentinel(pipe.writer.get());
    _exit(0);
  }
  waitpid(pid, nullptr, 0);
  fcntl(pipe.reader.get(), F_SETFL, O_NONBLOCK);
  return std::move(pipe.reader);
}

}  // namespace

SignalForwarder::SignalForwarder() : inherited_child_handler_(signal(SIGCHLD, SIG_DFL)) {
  sigset_t signals = make_forwarded_signal_set();
  sigaddset(&signals, SIGCHLD);
  signal_fd_ = Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signal_fd_) throw_errno("signalfd");
  sigaddset(&signals, SIGPIPE);
  sigprocmask(SIG_BLOCK, &signals, &inherited_mask_);
  sentinel_reader_ = start_sentinel();
}

void SignalForwarder::restore_inherited_state() const {
  signal(SIGCHLD, inherited_child_handler_);
  sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

Instant SignalForwarder::forward_signals(pid_t job_pid) {
  const Instant now = Clock::now();
  for (signalfd_siginfo info{}; read(signal_fd_.get(), &info, sizeof info) > 0;) {
    const auto number = static_cast<int>(info.ssi_signo);
    if (number != SIGCHLD) receipt_times_.emplace(number, now);
    has_terminal_interrupt_ |= number == SIGINT && info.ssi_code == SI_KERNEL;
    has_stop_request_ |= number == SIGTSTP;
  }
  if (receipt_times_.empty()) return Instant::max();
  for (int number = 0; read(sentinel_reader_.get(), &number, sizeof number) > 0;) {
    group_receipt_times_[number] = now;
  }
  Instant next_call = Instant::max();
  std::erase_if(receipt_times_, [&](const auto& entry) {
    const auto& [number, receipt_time] = entry;
    if (now < receipt_time + kGroupSignalWindow) {
      next_call = std::min(next_call, receipt_time + kGroupSignalWindow);
      return false;
    }
    const bool was_sent_to_group = group_receipt_times_[number] + kGroupSignalWindow > receipt_time;
    if (!was_sent_to_group || getpgid(job_pid) != getpgrp()) kill(job_pid, number);
    return true;
  });
  return next_call;
}

void SignalForwarder::handle_job_stop(pid_t job_pid) {
  if (!std::exchange(has_stop_request_, false)) return;
  receipt_times_.erase(SIGTSTP);
  // The relay threads first pass on the job's reset of the terminal.
  std::this_thread::sleep_for(2 * TerminalProxy::kSyncInterval);
  raise_blocked_signal(SIGTSTP);
  kill(job_pid, SIGCONT);
}

void unblock_forwarded_signals() {
  const sigset_t signals = make_forwarded_signal_set();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

void raise_blocked_signal(int signal_number) {
  const sigset_t signals = make_signal_set({signal_number});
  raise(signal_number);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void reserve_standard_fds() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) std::ignore = open("/dev/null", O_RDWR | O_CLOEXEC);
  }
}

std::vector<int> list_inherited_pipes() {
  std::vector<int> fds;
  for (const std::string& name : list_directory("/proc/self/fd")) {
    const int fd = std::stoi(name);
    struct stat status{};
    if (fd != STDOUT_FILENO && fd != STDERR_FILENO && fcntl(fd, F_GETFD) == 0 &&
        fstat(fd, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))) {
      fds.push_back(fd);
    }
  }
  return fds;
}

void replace_with_null_device(int fd) { dup2(Fd(open("/dev/null", O_RDWR | O_CLOEXEC)).get(), fd); }

}  // namespace pbsmem::cli
