// A pseudo-terminal that replaces the real one as the job's stdout or stderr.
#pragma once

#include <sys/ioctl.h>
#include <termios.h>

#include <chrono>
#include <string>

#include "base/file.hpp"

namespace pbsmem::cli {

/// The job keeps the real terminal as its stdin and controlling terminal. curses sets the input
/// modes through stdout, so they are copied to the real terminal.
class TerminalProxy {
 public:
  /// The kernel does not report a change of modes or a blocked reader.
  static constexpr std::chrono::milliseconds kSyncInterval{20};

  explicit TerminalProxy(int terminal_fd) : terminal_fd_(terminal_fd) {}

  /// The master is the reader and the slave the writer. The caller keeps the master open.
  Pipe open_pseudo_terminal();

  /// Copies the slave's modes to the terminal, and the terminal's size to the slave.
  void synchronize_state();

  /// Passes keys to a process that is blocked reading the slave, as `less` reads its stderr.
  void forward_keys() const;

  /// Reverts the slave's translation of "\n" to "\r\n", which the terminal repeats.
  void revert_newline_translation(std::string& output) const;

 private:
  int terminal_fd_;
  int master_fd_ = -1;
  std::string slave_path_;
  termios modes_{};
  winsize size_{};
};

}  // namespace pbsmem::cli
