#include "store/spool.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/subprocess.hpp"

namespace pbsmem {
namespace {

struct SpoolEntry {
  std::filesystem::path path;
  bool is_temporary = false;  ///< a node report or a scratch directory, as opposed to a record
  bool is_expired = false;
};

/// Does not follow symbolic links.
std::vector<SpoolEntry> list_spool_entries(const std::filesystem::path& directory,
                                           Clock::duration node_report_retention) {
  std::vector<SpoolEntry> entries;
  for (const std::string& name : list_directory(directory)) {
    struct stat info{};
    if (lstat((directory / name).c_str(), &info) != 0) continue;
    const bool is_temporary = name.starts_with('.');
    // The absolute value, so that a file with a future mtime expires too.
    const Seconds age =
        std::chrono::abs(get_wall_time() - WallTime(std::chrono::seconds(info.st_mtime)));
    entries.push_back({directory / name, is_temporary,
                       age >= (is_temporary ? node_report_retention : kRecordRetention)});
  }
  return entries;
}

}  // namespace

std::filesystem::path get_spool_directory(const std::filesystem::path& state_directory, uid_t uid) {
  return state_directory / "kept" / fmt::to_string(uid);
}

std::filesystem::path make_spool_directory(const std::filesystem::path& state_directory,
                                           const Account& user) {
  auto directory = get_spool_directory(state_directory, user.uid);
  make_root_directory(directory.parent_path(), 0711);
  if ((mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) ||
      lchown(directory.c_str(), user.uid, user.gid) != 0) {
    throw_errno(directory);
  }
  return directory;
}

SpoolStatus read_spool_status(const std::filesystem::path& state_directory,
                              Clock::duration node_report_retention) {
  SpoolStatus status;
  for (const std::string& uid : list_directory(state_directory / "kept")) {
    for (const SpoolEntry& entry :
         list_spool_entries(state_directory / "kept" / uid, node_report_retention)) {
      status.has_expired_files |= entry.is_expired;
      status.has_pending_node_reports |= entry.is_temporary && !entry.is_expired;
    }
  }
  return status;
}

void remove_expired_spool_files(const std::filesystem::path& state_directory,
                                Clock::duration node_report_retention) {
  for (const std::string& uid : list_directory(state_directory / "kept")) {
    const auto directory = state_directory / "kept" / uid;
    struct stat info{};
    if (lstat(directory.c_str(), &info) != 0 || list_directory(directory).empty()) continue;
    try {
      ForkedTask([&] {
        switch_ids(info.st_uid, info.st_gid);
        for (const SpoolEntry& entry : list_spool_entries(directory, node_report_retention)) {
          std::error_code ignored_error;
          if (entry.is_expired) std::filesystem::remove_all(entry.path, ignored_error);
        }
        return "";
      }).wait_for_result(Clock::now() + 10s);
    } catch (const Error& error) {
      log_message(Severity::warning, fmt::format("removing expired files from {}: {}",
                                                 directory.native(), error.what()));
    }
  }
}

void unlink_expired_files(const std::filesystem::path& directory, Clock::duration retention) {
  for (const std::string& name : list_directory(directory)) {
    std::error_code error;
    const auto write_time = std::filesystem::last_write_time(directory / name, error);
    if (!error && write_time < std::chrono::file_clock::now() - retention) {
      unlink((directory / name).c_str());
    }
  }
}

}  // namespace pbsmem
