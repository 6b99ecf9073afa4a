#include "base/file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pbsmem {

void Fd::reset() {
  if (fd_ >= 0) close(std::exchange(fd_, -1));
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

TemporaryDirectory::TemporaryDirectory(const std::filesystem::path& parent) {
  std::string name = parent / ".pbsmem-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw_errno(name);
  path_ = name;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored_error;
  std::filesystem::remove_all(path_, ignored_error);
}

Fd open_file(const std::filesystem::path& path, int flags, mode_t mode) {
  Fd file(open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, mode));
  if (!file) throw_errno(path);
  return file;
}

std::string read_all(int fd, Bytes limit, const std::string& name) {
  std::string text;
  const auto check = [&](std::int64_t size) {
    if (size <= limit.count()) return;
    throw Error(fmt::format("{}: larger than the limit of {}", name, format_bytes(limit)));
  };
  // Files in /sys report one page as their size, whatever their content.
  if (struct stat info{}; fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 4096) {
    check(info.st_size);
    text.reserve(info.st_size);
  }
  std::array<char, 16384> buffer;
  while (const ssize_t size = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()))) {
    if (size < 0) throw_errno(name);
    check(std::ssize(text) + size);
    text.append(buffer.data(), size);
  }
  return text;
}

std::string read_file(const std::filesystem::path& path, Bytes limit) {
  return read_all(open_file(path, O_RDONLY).get(), limit, path);
}

std::optional<std::string> try_read_file(const std::filesystem::path& path, Bytes limit) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  if (!file) return std::nullopt;
  try {
    return read_all(file.get(), limit, path);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool path_exists(const std::filesystem::path& name) {
  return std::filesystem::exists(std::filesystem::symlink_status(name));
}

std::vector<std::string> list_directory(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(directory, failure), end; entry != end;
       entry.increment(failure)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

void write_all(int fd, std::string_view text, const std::string& name) {
  while (!text.empty()) {
    const ssize_t size = TEMP_FAILURE_RETRY(write(fd, text.data(), text.size()));
    if (size < 0) throw_errno(name);
    text.remove_prefix(size);
  }
}

void replace_file(const std::filesystem::path& path, std::string_view text, mode_t mode,
                  SyncMode flush) {
  std::string temporary_path = path.parent_path() / ("." + path.filename().string() + ".XXXXXX");
  const Fd file(mkostemp(temporary_path.data(), O_CLOEXEC));
  if (!file) throw_errno(path);
  try {
    write_all(file.get(), text, path);
    if (flush == SyncMode::yes && fdatasync(file.get()) != 0) throw_errno(path);
    if (fchmod(file.get(), mode) != 0 || rename(temporary_path.c_str(), path.c_str()) != 0) {
      throw_errno(path);
    }
  } catch (const Error&) {
    unlink(temporary_path.c_str());
    throw;
  }
}

std::optional<std::string> check_root_ownership(const std::filesystem::path& path,
                                                bool may_be_sticky) {
  if (path.empty()) return ": " + std::generic_category().message(ENOENT);
  const std::filesystem::path absolute_path = std::filesystem::absolute(path);
  bool is_canonical = true;
  std::filesystem::path prefix;
  std::optional<std::string> violation;
  for (const auto& name : absolute_path) {
    prefix /= name;
    struct stat info{};
    if (lstat(prefix.c_str(), &info) != 0) {
      return fmt::format("{}: {}", path.string(), std::generic_category().message(errno));
    }
    is_canonical =
        is_canonical && !S_ISLNK(info.st_mode) && !name.empty() && name != "." && name != "..";
    const bool is_protected =
        S_ISLNK(info.st_mode) ||
        ((prefix != absolute_path || may_be_sticky) && (info.st_mode & S_ISVTX) != 0);
    const bool group_writes = (info.st_mode & S_IWGRP) != 0 && info.st_gid != 0;
    if (violation) continue;
    if (info.st_uid != 0) {
      violation = prefix.string() + " is not owned by root";
    } else if (!is_protected && (group_writes || (info.st_mode & S_IWOTH) != 0)) {
      violation = prefix.string() + " is writable by others";
    }
  }
  if (is_canonical) return violation;
  // Both names count, since whoever owns a link on the way can redirect it.
  std::error_code failure;
  const std::filesystem::path real = std::filesystem::canonical(path, failure);
  if (failure) return fmt::format("{}: {}", path.string(), failure.message());
  return check_root_ownership(real, may_be_sticky).or_else([&] { return violation; });
}

void make_root_directory(const std::filesystem::path& path, mode_t mode) {
  std::error_code ignored_error;
  if (!std::filesystem::is_directory(path, ignored_error)) {
    const std::filesystem::path parent =
        std::filesystem::absolute(path / "").parent_path().parent_path();
    if (!std::filesystem::exists(parent, ignored_error)) make_root_directory(parent, 0755);
    // No directory is created under a path that a user can redirect.
    if (const auto violation = check_root_ownership(parent, true)) throw Error(*violation);
    const mode_t mask = umask(0);
    const bool created = mkdir(path.c_str(), mode) == 0 || errno == EEXIST;
    umask(mask);
    if (!created) throw_errno(path);
  }
  if (const auto violation = check_root_ownership(path)) throw Error(*violation);
}

std::optional<std::string> check_hook_permissions(const std::filesystem::path& hook) {
  struct stat info{};
  const char* violation =
      stat(hook.c_str(), &info) != 0               ? "is missing"
      : !S_ISREG(info.st_mode)                     ? "is not a regular file"
      : info.st_uid != 0                           ? "is not owned by root"
      : (info.st_mode & (S_IWGRP | S_IWOTH)) != 0  ? "is writable by group or others"
      : (~info.st_mode & (S_IRUSR | S_IXUSR)) != 0 ? "is not readable and executable by root"
                                                   : nullptr;
  if (violation == nullptr) return std::nullopt;
  return fmt::format("{} {}", hook.string(), violation);
}

void close_inherited_fds(int keep) {
  constexpr int kInheritedFd = 3;
  // The MOM calls some hooks with 1 and 2 closed, so `keep` may be one of them.
  if (keep >= 0 && keep != kInheritedFd) dup3(keep, kInheritedFd, O_CLOEXEC);
  const int null = open("/dev/null", O_RDWR);
  for (int fd = 0; fd < kInheritedFd; ++fd) dup2(null, fd);
  const int first_fd = keep < 0 ? kInheritedFd : kInheritedFd + 1;
  constexpr long kCloseRange = 436;  // since Linux 5.9; glibc 2.17 has no name for it
  if (syscall(kCloseRange, first_fd, ~0U, 0) == 0) return;
  for (const std::string& name : list_directory("/proc/self/fd")) {
    if (const int fd = parse_number<int>(name).value_or(0); fd >= first_fd) close(fd);
  }
}

}  // namespace pbsmem
