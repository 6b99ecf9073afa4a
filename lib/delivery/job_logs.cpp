#include "delivery/job_logs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "codec/record_json.hpp"

namespace pbsmem {
namespace {

/// The epilogue has the log's current path, and the prologue the offset where this run began.
OutputFile resolve_log(const OutputFile& at_prologue, const std::optional<HookCall>& call, int fd) {
  if (!call) return at_prologue;
  std::string path = fd == STDOUT_FILENO ? call->stdout_file : call->stderr_file;
  if (call->is_direct) {
    std::error_code ignored_error;
    path = std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd), ignored_error);
  }
  return {path, path == at_prologue.path ? at_prologue.offset : 0};
}

bool is_file_path(const std::string& path) {
  return !path.empty() && (!path.starts_with("/dev/") || path.starts_with("/dev/shm/"));
}

/// True for an empty regular file, and for a device such as /dev/null.
bool is_log_empty(int fd) {
  struct stat info{};
  return fstat(fd, &info) == 0 &&
         (S_ISCHR(info.st_mode) || (S_ISREG(info.st_mode) && info.st_size == 0));
}

/// Text has no NUL, and no control characters but whitespace and those of terminal sequences.
/// Compressed data has about 9% of the others.
bool is_binary_data(std::string_view data) {
  const auto control_count = std::ranges::count_if(data, [](unsigned char byte) {
    return byte < '\a' || (byte > '\x0f' && byte < ' ' && byte != '\x1b');
  });
  return data.contains('\0') || (control_count > 4 && control_count * 20 > std::ssize(data));
}

}  // namespace

bool has_binary_content(const OutputFile& log) {
  struct stat info{};
  if (stat(log.path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return false;
  const Fd file(open(log.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  std::array<char, 4096> buffer;
  const off_t start = log.offset <= info.st_size ? log.offset : 0;
  const std::array offsets{start, std::max<off_t>(start, info.st_size - std::ssize(buffer))};
  return std::ranges::any_of(offsets, [&](off_t offset) {
    // A hole reads as NULs that the job never wrote, as after a log is truncated in place.
    const off_t data_offset = lseek(file.get(), offset, SEEK_DATA);
    if (data_offset < 0 && errno == ENXIO) return false;
    const ssize_t size =
        pread(file.get(), buffer.data(), buffer.size(), std::max(offset, data_offset));
    return size > 0 && is_binary_data(std::string_view(buffer.data(), size));
  });
}

JobLogs::JobLogs(const UserTaskRunner& user_tasks, const Checkpoint& checkpoint,
                 const std::optional<HookCall>& call)
    : user_tasks_(user_tasks),
      has_log_descriptors_(call && call->is_direct),
      stdout_{STDOUT_FILENO, resolve_log(checkpoint.stdout_log, call, STDOUT_FILENO)},
      stderr_{STDERR_FILENO, resolve_log(checkpoint.stderr_log, call, STDERR_FILENO)} {
  if (checkpoint.job.join == "eo") stdout_.file = stderr_.file;
  if (checkpoint.job.join == "oe") stderr_.file = stdout_.file;
}

void JobLogs::scan_logs(NodeReport& node, std::vector<OutputFile> other_outputs, ScanExtent extent,
                        Deadline deadline) {
  std::vector<OutputFile> logs{stdout_.file};
  if (stderr_.file.path != stdout_.file.path) logs.push_back(stderr_.file);
  std::erase_if(logs, [](const OutputFile& log) { return !is_file_path(log.path); });
  std::erase_if(other_outputs, [&](const OutputFile& file) {
    return std::ranges::contains(logs, file.path, &OutputFile::path);
  });
  const auto detect_binary_logs = [this](const UserTaskContext&) {
    return fmt::format("{:d}{:d}", has_binary_content(stdout_.file),
                       has_binary_content(stderr_.file));
  };
  const auto scan_files = [extent, deadline](const std::vector<OutputFile>& files) {
    NodeReport scanned;
    // Returns early enough to serialize its result, on a sister too.
    scan_output_files(scanned, files, extent, deadline - (deadline - Clock::now()) / 3);
    return serialize_node_report(scanned);
  };
  const auto add_matches = [&](std::string_view report) {
    try {
      const NodeReport scanned = parse_node_report(report);
      node.log_matches.append_range(scanned.log_matches);
      node.output_read = node.output_read || scanned.output_read;
    } catch (const Error& error) {
      log_message_async(Severity::warning, fmt::format("job {}: scanning output: {}",
                                                       user_tasks_.get_job().id, error.what()));
    }
  };
  // A separate task, so that a file on an unresponsive mount does not block the logs' scan.
  std::optional<FallibleTask> other_scan;
  if (!other_outputs.empty()) {
    other_scan.emplace(
        user_tasks_.start_task([&](const UserTaskContext&) { return scan_files(other_outputs); }));
  }
  if (has_log_descriptors_ && is_log_empty(stdout_.fd) && is_log_empty(stderr_.fd)) {
    node.output_read |= !logs.empty();
  } else if (!logs.empty()) {
    TaskResult result = user_tasks_.run_task(
        "scanning output",
        [&](const UserTaskContext& context) {
          return detect_binary_logs(context) + scan_files(logs);
        },
        deadline);
    if (result) {
      add_matches(std::string_view(*result).substr(std::min<std::size_t>(result->size(), 2)));
    } else if (user_tasks_.get_job().role == NodeRole::first) {
      result =
          user_tasks_.run_task("detecting binary output", detect_binary_logs, Clock::now() + 500ms);
    }
    const std::string flags = result.value_or("").substr(0, 2);
    stdout_.is_binary = flags.starts_with('1');
    stderr_.is_binary = flags.ends_with('1');
  }
  if (!other_scan) return;
  const TaskResult report =
      user_tasks_.finish_task("scanning output", *std::move(other_scan), deadline);
  if (report) add_matches(*report);
}

const JobLogs::LogStream* JobLogs::select_report_stream() const {
  const Job& job = user_tasks_.get_job();
  const ReportStream setting = user_tasks_.get_config().report_to;
  if (setting == ReportStream::none || job.interactive) return nullptr;
  const bool stdout_is_data =
      setting == ReportStream::standard_error ||
      (setting == ReportStream::automatic &&
       resolve_output_destination(job, user_tasks_.get_mom_config(), "/").stdout_is_data);
  if (!stdout_is_data && !stdout_.is_binary) return &stdout_;
  return stderr_.is_binary ? nullptr : &stderr_;
}

bool JobLogs::needs_report_file() const {
  return user_tasks_.get_config().report_to != ReportStream::none &&
         select_report_stream() == nullptr;
}

void JobLogs::append_report(const std::string& report, Deadline deadline) const {
  const LogStream* stream = select_report_stream();
  if (stream == nullptr) return;
  // The job's last line may be unterminated.
  const std::string text = '\n' + report;
  if (!has_log_descriptors_) return append_text(stream->file, text, deadline);
  try {
    write_all(stream->fd, text,
              fmt::format("job {}: appending to the log", user_tasks_.get_job().id));
  } catch (const Error& error) {
    log_message_async(Severity::error, error.what());
  }
}

void JobLogs::append_notice(std::string_view text, Deadline deadline) const {
  // A terminal in raw mode needs the carriage return.
  append_text(stderr_.file,
              fmt::format("pbsmem: {}{}\n", text, user_tasks_.get_job().interactive ? "\r" : ""),
              deadline);
}

void JobLogs::append_text(const OutputFile& log, const std::string& text, Deadline deadline) const {
  if (log.path.empty()) return;
  const auto append_to_file = [&](const UserTaskContext&) {
    if (has_binary_content(log)) return "";
    write_all(open_file(log.path, O_WRONLY | O_APPEND | O_NONBLOCK).get(), text, log.path);
    return "";
  };
  std::ignore = user_tasks_.run_task("appending to the log", append_to_file, deadline);
}

}  // namespace pbsmem
