// Making `pbsmem run` transparent to signals and to the closing of descriptors.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <map>
#include <vector>

#include "base/file.hpp"
#include "base/time.hpp"

namespace pbsmem::cli {

/// Delivers each signal to the job once.
///
/// The job shares this process's group, so a signal to the group (Ctrl-C, `timeout`) reaches it
/// directly. siginfo does not distinguish such a signal from one to this process alone. A sentinel
/// process in the group does: a signal that it also received is not forwarded.
class SignalForwarder {
 public:
  /// Blocks the signals. Call it before any thread starts, and before becoming a subreaper.
  SignalForwarder();

  /// In the job's process: restores the mask and disposition that this process inherited.
  void restore_inherited_state() const;

  /// Readable when a signal is pending, SIGCHLD included.
  int get_signal_fd() const { return signal_fd_.get(); }

  /// Reads the pending signals and forwards those that are due. Returns when to call it again.
  Instant forward_signals(pid_t job_pid);

  /// Stops this process with the job if it received SIGTSTP too. Returns once it is continued.
  void handle_job_stop(pid_t job_pid);

  bool has_terminal_interrupt() const { return has_terminal_interrupt_; }

 private:
  sigset_t inherited_mask_{};
  sighandler_t inherited_child_handler_;
  Fd signal_fd_;
  Fd sentinel_reader_;
  std::map<int, Instant> receipt_times_;        ///< by signal, of those not yet forwarded
  std::map<int, Instant> group_receipt_times_;  ///< by signal, the sentinel's latest
  bool has_terminal_interrupt_ = false;
  bool has_stop_request_ = false;
};

/// Lets those signals terminate this process again.
void unblock_forwarded_signals();

/// Delivers a blocked signal to this thread.
void raise_blocked_signal(int signal_number);

/// Opens /dev/null on each closed standard descriptor, close-on-exec so that it is closed in the
/// job too. Call it before any file is opened.
void reserve_standard_fds();

/// Inherited pipes and sockets, other than stdout and stderr. This process must release its copies,
/// or the other end would not notice when the job closes one.
std::vector<int> list_inherited_pipes();

void replace_with_null_device(int fd);

}  // namespace pbsmem::cli
