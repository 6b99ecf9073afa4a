#include "cli/top_screen.hpp"

#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include <boost/algorithm/string/replace.hpp>
#include <csignal>

#include "base/file.hpp"
#include "base/subprocess.hpp"
#include "render/status_text.hpp"

namespace pbsmem::cli {
namespace {

/// Owns the alternate screen, with a hidden cursor and unbuffered input.
class AlternateScreen {
 public:
  AlternateScreen() : has_keyboard_(tcgetattr(STDIN_FILENO, &saved_mode_) == 0) {
    termios mode = saved_mode_;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    if (has_keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    write_sequence("\x1b[?1049h\x1b[?25l");
  }
  AlternateScreen(const AlternateScreen&) = delete;
  AlternateScreen& operator=(const AlternateScreen&) = delete;
  ~AlternateScreen() {
    write_sequence("\x1b[?25h\x1b[?1049l");
    if (has_keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &saved_mode_);
  }

 private:
  static void write_sequence(std::string_view text) {
    std::ignore = write(STDOUT_FILENO, text.data(), text.size());
  }

  termios saved_mode_{};
  bool has_keyboard_;
};

void draw_status(const ClusterStatus& status) {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col < 2) size = {24, 80};
  // The last column stays empty: with the cursor there, erasing the line's rest would erase it.
  std::string text =
      render_status_table(status.nodes, status.errors, {size.ws_col - 1U, size.ws_row});
  text.pop_back();
  boost::replace_all(text, "\n", "\x1b[K\n");
  write_all(STDOUT_FILENO, "\x1b[H" + text + "\x1b[J", "stdout");
}

}  // namespace

void run_status_screen(const std::function<ClusterStatus()>& fetch_status,
                       Clock::duration interval) {
  ClusterStatus status = fetch_status();
  const sigset_t signals = make_signal_set({SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP, SIGWINCH});
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const Fd signal_fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  std::optional<AlternateScreen> screen(std::in_place);
  std::vector<pollfd> descriptors{{signal_fd.get(), POLLIN, 0},
                                  {isatty(STDIN_FILENO) != 0 ? STDIN_FILENO : -1, POLLIN, 0}};
  for (Deadline next_fetch = Clock::now() + interval;;) {
    draw_status(status);
    if (!poll_until(descriptors, next_fetch)) {
      status = fetch_status();
      next_fetch = Clock::now() + interval;
      continue;
    }
    char key = 0;
    if (descriptors[1].revents != 0 && (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q')) return;
    signalfd_siginfo signal{};
    if (read(signal_fd.get(), &signal, sizeof signal) <= 0 || signal.ssi_signo == SIGWINCH)
      continue;
    if (signal.ssi_signo != SIGTSTP) return;
    screen.reset();
    raise(SIGSTOP);
    screen.emplace();
  }
}

}  // namespace pbsmem::cli
