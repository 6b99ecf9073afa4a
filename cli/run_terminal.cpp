#include "cli/run_terminal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <cstdlib>

#include "base/error.hpp"

namespace pbsmem::cli {
namespace {

bool has_same_modes(const termios& left, const termios& right) {
  return left.c_iflag == right.c_iflag && left.c_oflag == right.c_oflag &&
         left.c_lflag == right.c_lflag && std::ranges::equal(left.c_cc, right.c_cc);
}

}  // namespace

Pipe TerminalProxy::open_pseudo_terminal() {
  Fd master(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!master || unlockpt(master.get()) != 0) throw_errno("opening a pseudo-terminal");
  master_fd_ = master.get();
  slave_path_ = ptsname(master_fd_);
  Fd slave = open_file(slave_path_, O_RDWR);
  tcgetattr(terminal_fd_, &modes_);
  tcsetattr(slave.get(), TCSANOW, &modes_);
  ioctl(terminal_fd_, TIOCGWINSZ, &size_);
  ioctl(master_fd_, TIOCSWINSZ, &size_);
  return {std::move(master), std::move(slave)};
}

void TerminalProxy::synchronize_state() {
  if (termios modes{}; tcgetattr(master_fd_, &modes) == 0 && !has_same_modes(modes, modes_)) {
    // A pseudo-terminal has no speed or parity.
    modes.c_cflag = modes_.c_cflag;
    modes_ = modes;
    tcsetattr(terminal_fd_, TCSANOW, &modes_);
  }
  if (winsize size{}; ioctl(terminal_fd_, TIOCGWINSZ, &size) == 0 &&
                      (size.ws_row != size_.ws_row || size.ws_col != size_.ws_col)) {
    size_ = size;
    ioctl(master_fd_, TIOCSWINSZ, &size_);
    // The job read the old size after the terminal's own SIGWINCH.
    kill(0, SIGWINCH);
  }
}

void TerminalProxy::forward_keys() const {
  if ((modes_.c_lflag & (ICANON | ECHO)) != 0) return;
  pollfd input{terminal_fd_, POLLIN, 0};
  if (poll(&input, 1, 0) <= 0) return;
  // A non-blocking read of 0 bytes fails with EAGAIN exactly if another reader is blocked.
  const Fd slave(open(slave_path_.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  std::array<char, 256> keys{};
  if (read(slave.get(), keys.data(), 0) == 0 || errno != EAGAIN) return;
  const ssize_t size = read(terminal_fd_, keys.data(), keys.size());
  if (size > 0) std::ignore = write(master_fd_, keys.data(), size);
}

void TerminalProxy::revert_newline_translation(std::string& output) const {
  if ((modes_.c_oflag & OPOST) != 0 && (modes_.c_oflag & ONLCR) != 0) {
    boost::replace_all(output, "\r\n", "\n");
  }
}

}  // namespace pbsmem::cli
