#include "cli/run_output.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/subprocess.hpp"
#include "cli/run_signals.hpp"
#include "delivery/log_scan.hpp"

namespace pbsmem::cli {
namespace {

/// The relay's pipe adds to what the job can write before it blocks, and so delays its SIGPIPE.
/// It therefore has one page until the stream proves to be a large one.
constexpr int kInitialPipeSize = 4096;
constexpr int kBulkPipeSize = 65536;
constexpr Bytes kBulkThreshold = 1_MiB;
/// No pipe holds more. A process that outlives the job may never stop writing.
constexpr Bytes kMaxDrainSize = 1_MiB;
constexpr int kStallTimeoutMs = 1000;
constexpr int kClosedEvents = POLLERR | POLLHUP | POLLNVAL;

int poll_descriptor(int fd, short events, int timeout_ms) {
  pollfd request{fd, events, 0};
  return poll(&request, 1, timeout_ms) > 0 ? request.revents : 0;
}

const char* get_stream_name(int fd) { return fd == STDOUT_FILENO ? "stdout" : "stderr"; }

}  // namespace

StreamRelay::StreamRelay(int destination_fd)
    : destination_fd_(destination_fd),
      includes_stderr_(destination_fd == STDERR_FILENO),
      matcher_(get_stream_name(destination_fd)) {
  if (isatty(destination_fd) != 0) {
    pipe_ = terminal_.emplace(destination_fd).open_pseudo_terminal();
  } else {
    pipe_ = make_pipe();
    fcntl(pipe_.reader.get(), F_SETPIPE_SZ, kInitialPipeSize);
  }
}

void StreamRelay::redirect_streams() const {
  dup2(pipe_.writer.get(), destination_fd_);
  if (includes_stderr_) dup2(pipe_.writer.get(), STDERR_FILENO);
}

bool StreamRelay::read_chunk() {
  std::array<char, kBulkPipeSize> bytes;
  const ssize_t size = read(pipe_.reader.get(), bytes.data(), bytes.size());
  if (size <= 0) return false;
  std::string chunk(bytes.data(), size);
  if (terminal_) {
    terminal_->synchronize_state();
    terminal_->revert_newline_translation(chunk);
  } else if (total_size_ < kBulkThreshold && total_size_ + Bytes(size) >= kBulkThreshold) {
    fcntl(pipe_.reader.get(), F_SETPIPE_SZ, kBulkPipeSize);
  }
  total_size_ += Bytes(size);
  matcher_.scan_chunk(chunk);
  buffer_ += chunk;
  return true;
}

bool StreamRelay::write_chunk() {
  // After POLLOUT, a pipe accepts PIPE_BUF bytes without blocking.
  const ssize_t size =
      write(destination_fd_, buffer_.data(), std::min<std::size_t>(buffer_.size(), PIPE_BUF));
  if (size > 0) buffer_.erase(0, size);
  return size >= 0 || errno == EAGAIN;
}

void StreamRelay::close_stream() {
  pipe_.reader.reset();
  buffer_.clear();
  // The destination's reader must see the end of the stream. The report still needs stderr.
  if (!includes_stderr_) replace_with_null_device(destination_fd_);
}

void StreamRelay::relay_output_until(int stop_fd) {
  const int timeout_ms = terminal_ ? static_cast<int>(TerminalProxy::kSyncInterval.count()) : -1;
  while (pipe_.reader) {
    std::array<pollfd, 3> requests{
        {{buffer_.empty() ? pipe_.reader.get() : -1, POLLIN, 0},
         {destination_fd_, static_cast<short>(buffer_.empty() ? 0 : POLLOUT), 0},
         {stop_fd, POLLIN, 0}}};
    poll(requests.data(), requests.size(), timeout_ms);
    const auto& [source, destination, stop] = requests;
    if (terminal_) {
      terminal_->synchronize_state();
      terminal_->forward_keys();
    }
    if (stop.revents != 0) return;
    if ((destination.revents & kClosedEvents) != 0 ||
        (destination.revents != 0 && !write_chunk()) || (source.revents != 0 && !read_chunk())) {
      close_stream();
    }
  }
}

void StreamRelay::flush_buffer() {
  while (!buffer_.empty()) {
    if (poll_descriptor(destination_fd_, POLLOUT, kStallTimeoutMs) != 0) {
      if (!write_chunk()) close_stream();
    } else if (includes_stderr_) {
      // The report must follow this data, so the wait continues, but can be interrupted.
      unblock_forwarded_signals();
    } else {
      return;
    }
  }
}

void StreamRelay::finish_relay(NodeReport& node) {
  bool has_writers = static_cast<bool>(pipe_.reader);
  for (const Bytes max_size = total_size_ + kMaxDrainSize;
       has_writers && total_size_ < max_size &&
       poll_descriptor(pipe_.reader.get(), POLLIN, 0) != 0;) {
    has_writers = read_chunk();
  }
  add_log_matches(node, matcher_.finish_scan());
  flush_buffer();
  if (pipe_.reader && (has_writers || !buffer_.empty()) && fork() == 0) {
    for (const std::string& name : list_directory("/proc/self/fd")) {
      const int fd = std::stoi(name);
      if (fd != destination_fd_ && fd != pipe_.reader.get()) close(fd);
    }
    unblock_forwarded_signals();
    relay_output_until(-1);
    _exit(0);
  }
  pipe_.reader.reset();
}

OutputCapture::OutputCapture() {
  struct stat previous{};
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat status{};
    if (fstat(fd, &status) != 0) continue;
    const bool is_merged = status.st_dev == previous.st_dev && status.st_ino == previous.st_ino;
    previous = status;
    if (S_ISREG(status.st_mode)) {
      if (!is_merged) files_.push_back({fmt::format("/proc/self/fd/{}", fd), status.st_size});
    } else if (is_merged && !relays_.empty()) {
      relays_.back().merge_stderr();
    } else if ((S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || isatty(fd) != 0) &&
               (poll_descriptor(fd, 0, 0) & kClosedEvents) == 0) {
      relays_.emplace_back(fd);
    }
  }
  Pipe stop_pipe = make_pipe();
  stop_reader_ = std::move(stop_pipe.reader);
  stop_writer_ = std::move(stop_pipe.writer);
  for (StreamRelay& relay : relays_) {
    threads_.emplace_back(&StreamRelay::relay_output_until, &relay, stop_reader_.get());
  }
}

void OutputCapture::redirect_streams() const {
  for (const StreamRelay& relay : relays_) relay.redirect_streams();
}

void OutputCapture::close_writers() {
  for (StreamRelay& relay : relays_) relay.close_writer();
}

void OutputCapture::finish_capture(NodeReport& node, std::vector<OutputFile> other_files) {
  stop_writer_.reset();
  threads_.clear();
  for (StreamRelay& relay : relays_) relay.finish_relay(node);
  for (OutputFile& file : files_) {
    std::error_code error;
    const std::string path = std::filesystem::canonical(file.path, error);
    std::erase_if(other_files, [&path](const OutputFile& other) { return other.path == path; });
    if (!error) file.path = path;
  }
  scan_output_files(node, files_);
  // A deleted file has no path but its descriptor's.
  for (LogMatch& match : node.log_matches) {
    if (match.file.starts_with("/proc/self/"))
      match.file = get_stream_name(match.file.back() - '0');
  }
  scan_output_files(node, other_files);
}

}  // namespace pbsmem::cli
