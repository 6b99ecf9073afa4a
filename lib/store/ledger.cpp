#include "store/ledger.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "base/user.hpp"
#include "codec/record_json.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLedgerSpoolName = "ledger-spool";

struct PendingLine {
  explicit PendingLine(std::string line, fs::path file = {})
      : text(std::move(line)),
        record(parse_ledger_line(text).record),
        spool_file(std::move(file)) {}

  std::string text;
  Record record;
  fs::path spool_file;
};

/// A run id is only the job id if the job file had not been read yet.
bool is_same_run(const Record& left, const Record& right) {
  return left.job_id == right.job_id && left.start_time == right.start_time &&
         (left.run_id == right.run_id || left.run_id == left.job_id ||
          right.run_id == right.job_id);
}

std::string get_ledger_prefix(const Record& record) {
  return sanitize_file_name(record.nodes.front().name) + '-';
}

fs::path get_ledger_path(const Config& config, const Record& record, Clock::duration offset = {}) {
  const auto time =
      std::chrono::floor<std::chrono::seconds>(record.end_time.value_or(get_wall_time()) + offset);
  return config.ledger_dir / format_ledger_file_name(record, time);
}

/// Erases each of `lines` whose run is in the ledger file at `path`.
void erase_recorded_lines(std::vector<PendingLine>& lines, const fs::path& path) {
  if (!fs::is_regular_file(path)) return;
  std::ifstream file(path);
  for (std::string text; !lines.empty() && std::getline(file, text);) {
    try {
      const Record recorded = parse_ledger_line(text).record;
      std::erase_if(lines,
                    [&](const PendingLine& line) { return is_same_run(line.record, recorded); });
    } catch (const Error&) {
      continue;  // a line that a crash or a full disk truncated
    }
  }
  if (!file.is_open() || file.bad()) throw_errno(fmt::format("read {}", path.native()));
}

/// An orphan's end time is its last sample, which can be in the month before its epilogue ran.
void erase_recorded_lines(std::vector<PendingLine>& lines, const Config& config) {
  const Record record = lines.front().record;
  const fs::path path = get_ledger_path(config, record);
  erase_recorded_lines(lines, path);
  if (const fs::path next = get_ledger_path(config, record, 24h); next != path) {
    erase_recorded_lines(lines, next);
  }
}

/// Lets `config.ledger_group` read the directory and each of this node's files in it.
void grant_group_access(const Config& config, const Record& record) {
  const auto gid = find_group_id(config.ledger_group);
  if (!gid) throw Error("no such group");
  const auto grant_permissions = [&gid](const fs::path& path, int open_flags, mode_t permissions) {
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK | open_flags);
    struct stat info{};
    if (fstat(file.get(), &info) != 0) throw_errno(path);
    const mode_t mode = (info.st_mode & ALLPERMS & ~S_IRWXG) | permissions;
    if (info.st_gid == *gid && (info.st_mode & ALLPERMS) == mode) return false;
    if (fchmod(file.get(), mode) != 0 || fchown(file.get(), info.st_uid, *gid) != 0) {
      throw_errno(path);
    }
    return true;
  };
  grant_permissions(config.ledger_dir, O_DIRECTORY, S_IRGRP | S_IXGRP);
  if (!grant_permissions(get_ledger_path(config, record), O_NOFOLLOW, S_IRGRP)) return;
  for (const std::string& name : list_directory(config.ledger_dir)) {
    if (name.starts_with(get_ledger_prefix(record)) && name.ends_with(".jsonl")) {
      grant_permissions(config.ledger_dir / name, O_NOFOLLOW, S_IRGRP);
    }
  }
}

/// All of `lines` belong in one file.
void append_lines(const Config& config, std::vector<PendingLine> lines, DuplicateCheck check) {
  make_root_directory(config.ledger_dir, 0700);
  const Record record = lines.front().record;
  const fs::path path = get_ledger_path(config, record);
  append_lines_under_lock(path, SyncMode::yes, [&] {
    if (check == DuplicateCheck::yes) erase_recorded_lines(lines, config);
    std::string text;
    for (const PendingLine& line : lines) text += line.text;
    return text;
  });
  try {
    if (!config.ledger_group.empty()) grant_group_access(config, record);
  } catch (const Error& error) {
    log_message_async(Severity::error,
                      fmt::format("ledger_group {}: {}", config.ledger_group, error.what()));
  }
}

/// Oldest first.
std::vector<fs::path> list_spool_files(const fs::path& state_directory) {
  std::vector<fs::path> files;
  for (const std::string& name : list_directory(state_directory / kLedgerSpoolName)) {
    if (!name.starts_with('.')) files.push_back(state_directory / kLedgerSpoolName / name);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::string format_ledger_file_name(const Record& record, WallTime time) {
  return fmt::format("{}{}.jsonl", get_ledger_prefix(record),
                     format_rfc3339(time).substr(0, sizeof "YYYY-MM" - 1));
}

void append_lines_under_lock(const fs::path& path, SyncMode sync,
                             const std::function<std::string()>& make_lines) {
  const Fd file = open_file(path, O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW);
  // O_APPEND is not atomic on NFS.
  flock(file.get(), LOCK_EX);
  struct stat info{};
  if (fstat(file.get(), &info) != 0) throw_errno(path);
  if (!S_ISREG(info.st_mode)) throw Error(path.string() + ": not a regular file");
  char last_byte = '\n';
  if (info.st_size > 0) std::ignore = pread(file.get(), &last_byte, 1, info.st_size - 1);
  // Terminates a line that a crash or a full disk truncated.
  write_all(file.get(), (last_byte == '\n' ? "" : "\n") + make_lines(), path);
  flock(file.get(), LOCK_UN);
  if (sync == SyncMode::yes && fdatasync(file.get()) != 0) throw_errno(path);
}

void append_to_ledger(const Config& config, const std::string& line, DuplicateCheck check) {
  append_lines(config, {PendingLine(line)}, check);
}

bool is_run_recorded(const Config& config, const std::string& line) {
  std::vector lines{PendingLine(line)};
  // The spool first, since a replay appends a line before it removes the spool file.
  for (const fs::path& file : list_spool_files(config.state_dir)) {
    try {
      erase_recorded_lines(lines, file);
    } catch (const Error&) {
      continue;  // a replay has just removed it
    }
  }
  if (!lines.empty()) erase_recorded_lines(lines, config);
  return lines.empty();
}

void spool_ledger_line(const fs::path& state_directory, const std::string& line) {
  make_root_directory(state_directory / kLedgerSpoolName, 0700);
  const Record record = parse_ledger_line(line).record;
  const auto name = fmt::format("{}-{}-{:x}.jsonl",
                                record.end_time.value_or(WallTime{}).time_since_epoch().count(),
                                get_file_stem(record.job_id), std::hash<std::string>{}(line));
  replace_file(state_directory / kLedgerSpoolName / name, line, 0600, SyncMode::yes);
}

std::size_t count_spooled_ledger_lines(const fs::path& state_directory) {
  return list_spool_files(state_directory).size();
}

std::vector<std::string> replay_ledger_spool(const fs::path& state_directory,
                                             const ConfigFile& config_file) {
  const Fd lock(open((state_directory / kLedgerSpoolName).c_str(), O_RDONLY | O_CLOEXEC));
  if (!lock || flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return {};
  std::vector<std::string> messages;
  std::map<fs::path, std::pair<Config, std::vector<PendingLine>>> batches;
  for (const fs::path& file : list_spool_files(state_directory)) {
    const auto text = try_read_file(file, kMaxNodeText);
    if (!text) continue;  // retried by the next replay
    try {
      PendingLine line(*text, file);
      const Record& record = line.record;
      const Config config =
          config_file.resolve_config(record.nodes.front().name, record.queue, record.user);
      auto& batch = batches[get_ledger_path(config, record)];
      batch.first = config;
      batch.second.push_back(std::move(line));
    } catch (const Error& error) {
      messages.push_back(quarantine_file(state_directory, file, error.what()));
    }
  }
  for (const auto& [path, batch] : batches) {
    const auto& [config, lines] = batch;
    try {
      append_lines(config, lines, DuplicateCheck::yes);
    } catch (const std::exception&) {
      continue;  // the failure was logged when each line was spooled
    }
    for (const PendingLine& line : lines) unlink(line.spool_file.c_str());
    messages.push_back(fmt::format("ledger: moved {} to {}",
                                   format_count(std::ssize(lines), "spooled line"), path.native()));
  }
  return messages;
}

}  // namespace pbsmem
