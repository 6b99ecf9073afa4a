#include "monitor/process_resources.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "kernel/cgroup_path.hpp"

namespace pbsmem {
namespace {

bool is_open_for_appending(const ProcFs& proc, pid_t pid, int fd) {
  constexpr std::string_view kFlagsKey = "flags:\t";
  const std::string info =
      try_read_file(proc.get_path(pid, fmt::format("fdinfo/{}", fd)), 64_KiB).value_or("");
  const std::size_t key_index = info.find(kFlagsKey);
  if (key_index == std::string::npos) return false;
  int flags = 0;
  std::from_chars(&info[key_index + kFlagsKey.size()], info.data() + info.size(), flags, 8);
  return (flags & O_APPEND) != 0;
}

std::optional<OutputFile> resolve_output_fd(const ProcFs& proc, pid_t pid, int fd,
                                            const std::vector<OutputFile>& known) {
  const auto link = proc.get_path(pid, fmt::format("fd/{}", fd));
  std::error_code error;
  const std::string path = std::filesystem::read_symlink(link, error);
  struct stat file_info{};
  struct stat link_info{};
  if (!path.starts_with('/') || std::ranges::contains(known, path, &OutputFile::path) ||
      stat(link.c_str(), &file_info) != 0 || !S_ISREG(file_info.st_mode) ||
      lstat(link.c_str(), &link_info) != 0 || (link_info.st_mode & S_IWUSR) == 0) {
    return std::nullopt;
  }
  // The earlier content of a file that is opened for appending is another run's.
  return OutputFile{path, is_open_for_appending(proc, pid, fd) ? file_info.st_size : 0};
}

}  // namespace

std::vector<OutputFile> find_output_files(const ProcFs& proc, const std::vector<pid_t>& pids,
                                          std::vector<OutputFile> files) {
  for (const pid_t pid : pids) {
    for (const int fd : {1, 2}) {
      if (const auto file = resolve_output_fd(proc, pid, fd, files)) merge_outputs(files, {*file});
    }
  }
  return files;
}

void merge_outputs(std::vector<OutputFile>& known, const std::vector<OutputFile>& found) {
  constexpr std::size_t kMaxOutputCount = 256;
  for (const OutputFile& file : found) {
    if (std::ranges::contains(known, file.path, &OutputFile::path)) continue;
    if (known.size() == kMaxOutputCount) known.erase(known.begin() + kMaxOutputCount / 2);
    known.push_back(file);
  }
}

CgroupCheckResult check_cgroup_membership(const ProcFs& proc,
                                          const std::vector<ProcessId>& processes,
                                          const std::string& job_id,
                                          const std::function<bool(ProcessId)>& attach_process) {
  CgroupCheckResult result;
  std::optional<std::string> mounts;
  for (const ProcessId process : processes) {
    result.checked_pids.push_back(process.pid);
    const std::string membership = read_control_file(proc.get_path(process.pid, "cgroup"));
    if (is_in_job_cgroup(membership, job_id)) {
      if (!mounts) mounts = try_read_file(proc.get_path("self/mounts"), 16_MiB).value_or("");
      if (auto directory = find_job_cgroup(membership, *mounts, job_id)) {
        if (!std::ranges::contains(result.job_cgroups, *directory)) {
          result.job_cgroups.push_back(*std::move(directory));
        }
        continue;
      }
    }
    const bool is_attached = attach_process && attach_process(process);
    // An exiting process is shown in the root cgroup.
    const auto status = proc.read_status(process.pid);
    if (!status || !status->has_memory) continue;
    result.has_external_process |= !is_attached;
    if (is_attached) result.attached.emplace_back(process.pid, status->rss - status->file);
  }
  return result;
}

}  // namespace pbsmem
