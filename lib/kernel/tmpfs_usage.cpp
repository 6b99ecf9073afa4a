#include "kernel/tmpfs_usage.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <memory>
#include <string>
#include <utility>

namespace pbsmem {
namespace {

constexpr int kDirectoryFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
constexpr int kMaxDirectoryDepth = 32;
constexpr int kMaxTmpfsEntryCount = 100'000;

using InodeId = std::pair<dev_t, ino_t>;

struct TmpfsFile {
  uid_t owner = 0;
  bool is_writable_by_others = false;
  std::chrono::system_clock::time_point change_time;
  Bytes size;
};

Bytes get_allocated_size(const struct stat& file) { return 512_B * file.st_blocks; }

TmpfsFile describe_tmpfs_file(const struct stat& file) {
  const auto change_time =
      std::chrono::seconds(file.st_ctim.tv_sec) + std::chrono::nanoseconds(file.st_ctim.tv_nsec);
  return {file.st_uid, (file.st_mode & (S_IWGRP | S_IWOTH)) != 0,
          std::chrono::system_clock::time_point(change_time),
          S_ISREG(file.st_mode) ? get_allocated_size(file) : 0_B};
}

/// Lists the tree under the directory `fd` by descriptor, so that no symbolic link is followed, and
/// enters no other file system. Returns false once `remaining_entry_count` or the depth runs out.
bool list_tmpfs_files(int fd, int remaining_depth, int& remaining_entry_count,
                      std::map<InodeId, TmpfsFile>& files) {
  // A directory that was removed, or is closed to an unprivileged caller, is not the job's.
  if (fd < 0) return errno != EMFILE && errno != ENFILE && errno != ENOMEM;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(fdopendir(fd), closedir);
  if (!directory) close(fd);
  struct stat directory_info{};
  if (!directory || remaining_depth == 0 || fstat(fd, &directory_info) != 0) return false;
  files[{directory_info.st_dev, directory_info.st_ino}] = describe_tmpfs_file(directory_info);
  while (const dirent* entry = readdir(directory.get())) {
    if (--remaining_entry_count < 0) return false;
    const std::string_view name = entry->d_name;
    struct stat file{};
    if (name == "." || name == ".." ||
        fstatat(fd, entry->d_name, &file, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) != 0 ||
        file.st_dev != directory_info.st_dev) {
      continue;
    }
    if (S_ISREG(file.st_mode)) {
      files[{file.st_dev, file.st_ino}] = describe_tmpfs_file(file);
    } else if (S_ISDIR(file.st_mode) &&
               !list_tmpfs_files(openat(fd, entry->d_name, kDirectoryFlags), remaining_depth - 1,
                                 remaining_entry_count, files)) {
      return false;
    }
  }
  return true;
}

/// Only a link that names tmpfs is followed, since stat on a network file system can hang.
Bytes measure_unlinked_files(const ProcFs& proc, const std::vector<pid_t>& pids,
                             const std::vector<std::string>& tmpfs_prefixes) {
  std::map<InodeId, Bytes> sizes;
  for (const pid_t pid : pids) {
    const std::filesystem::path fd_directory = proc.get_path(pid, "fd");
    for (const std::string& fd : list_directory(fd_directory)) {
      std::error_code error;
      const std::string target = read_symlink(fd_directory / fd, error);
      const auto is_prefix = [&](const std::string& prefix) { return target.starts_with(prefix); };
      struct stat file{};
      if (target.ends_with(" (deleted)") && std::ranges::any_of(tmpfs_prefixes, is_prefix) &&
          stat((fd_directory / fd).c_str(), &file) == 0) {
        sizes[{file.st_dev, file.st_ino}] = get_allocated_size(file);
      }
    }
  }
  Bytes total;
  for (const auto& [inode, size] : sizes) total += size;
  return total;
}

}  // namespace

std::optional<std::vector<TmpfsUsage>> measure_tmpfs_usage(const ProcFs& proc,
                                                           std::string_view mounts,
                                                           std::string_view sysv_segments,
                                                           const std::vector<TmpfsQuery>& queries) {
  std::map<InodeId, TmpfsFile> files;
  std::vector<std::string> tmpfs_prefixes{"/memfd:"};
  int remaining_entry_count = kMaxTmpfsEntryCount;
  for (const MountEntry& mount : parse_mounts(mounts)) {
    if (mount.type != "tmpfs") continue;
    tmpfs_prefixes.push_back(std::filesystem::path(mount.directory) / "");
    const int fd = open(std::string(mount.directory).c_str(), kDirectoryFlags);
    if (!list_tmpfs_files(fd, kMaxDirectoryDepth, remaining_entry_count, files)) {
      return std::nullopt;
    }
  }
  const std::vector<SysVSegment> segments = parse_sysv_segments(sysv_segments);
  std::vector<TmpfsUsage> usages;
  for (const TmpfsQuery& query : queries) {
    TmpfsUsage& usage =
        usages.emplace_back(measure_unlinked_files(proc, query.pids, tmpfs_prefixes));
    for (const auto& [inode, file] : files) {
      if (file.owner == query.uid && file.change_time >= query.since) usage.size += file.size;
      if (file.owner == query.uid || file.is_writable_by_others) {
        usage.last_change_time = std::max(usage.last_change_time, file.change_time);
      }
    }
    const std::int64_t since = query.since.time_since_epoch().count();
    for (const SysVSegment& segment : segments) {
      if (segment.creator == query.uid && segment.last_use_time >= since)
        usage.size += segment.size;
    }
  }
  return usages;
}

}  // namespace pbsmem
