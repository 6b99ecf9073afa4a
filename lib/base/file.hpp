// Descriptors and whole files. Failures throw Error with the path and the cause.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.hpp"

namespace pbsmem {

/// Owns a descriptor; false if it has none.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() { reset(); }

  void reset();
  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd reader;
  Fd writer;
};
Pipe make_pipe();

/// A hidden directory with mode 0700, removed recursively on destruction.
class TemporaryDirectory {
 public:
  explicit TemporaryDirectory(const std::filesystem::path& parent);
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();
  const std::filesystem::path& get_path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// open(2), close-on-exec and never a controlling terminal.
Fd open_file(const std::filesystem::path& path, int flags, mode_t mode = 0600);

/// Reads to the end; more than `limit` is an error. `name` is for messages.
std::string read_all(int fd, Bytes limit, const std::string& name);
std::string read_file(const std::filesystem::path& path, Bytes limit);
/// Returns nothing on any failure. Does not block on a FIFO.
std::optional<std::string> try_read_file(const std::filesystem::path& path, Bytes limit);

/// Also true for a dangling symbolic link.
bool path_exists(const std::filesystem::path& name);

/// The names in a directory, in no order; none if it cannot be read.
std::vector<std::string> list_directory(const std::filesystem::path& directory);

void write_all(int fd, std::string_view text, const std::string& name);

enum class SyncMode { no, yes };

/// Readers see the old content or the new, never a part. Unless it is flushed, XFS may show an
/// empty file after a crash.
void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode = 0600,
                  SyncMode flush = SyncMode::no);

/// Whether only root can change what `path` names: root owns it and every directory above it, and
/// others can write to none of them unless it is sticky. Returns the violation, if any.
std::optional<std::string> check_root_ownership(const std::filesystem::path& path,
                                                bool may_be_sticky = false);

/// Creates the directory and its parents; the umask does not affect `mode`. Throws Error if
/// anyone but root could change it.
void make_root_directory(const std::filesystem::path& path, mode_t mode);

/// The MOM's own test of a hook: a regular file of root's that root can read and execute and that
/// neither group nor others can write. Returns the violation, if any.
std::optional<std::string> check_hook_permissions(const std::filesystem::path& hook);

/// Points descriptors 0 to 2 at /dev/null and closes the rest, but for `keep`, which becomes 3.
void close_inherited_fds(int keep = -1);

}  // namespace pbsmem
