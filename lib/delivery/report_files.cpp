#include "delivery/report_files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/command.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "render/render.hpp"
#include "store/spool.hpp"

namespace pbsmem {
namespace {

constexpr int kMaxRunNumber = 10'000;

/// The files of one run of a job, whose names differ only in their extension.
struct ReportFileNames {
  std::string get_name(ReportFormat format) const {
    return fmt::format("{}pbsmem-{}{}.{}", visibility == FileVisibility::hidden ? "." : "",
                       get_file_stem(job_id), run_number > 1 ? fmt::format(".{}", run_number) : "",
                       get_renderer(format).extension);
  }

  /// Advances `run_number` until no file of `formats` exists.
  void skip_existing_runs(const std::set<ReportFormat>& formats, const auto& file_exists) {
    while (std::ranges::any_of(
        formats, [&](ReportFormat format) { return file_exists(get_name(format)); })) {
      if (++run_number > kMaxRunNumber) {
        throw Error(fmt::format("{} reports of job {} already exist", kMaxRunNumber, job_id));
      }
    }
  }

  std::string job_id;
  FileVisibility visibility = FileVisibility::visible;
  int run_number = 1;
};

/// O_EXCL neither follows a symbolic link nor opens a FIFO. A partial file is removed.
void write_new_file(const std::filesystem::path& path, std::string_view text) {
  const Fd file = open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0666);
  try {
    write_all(file.get(), text, path);
    // NFS reports an exceeded quota only when a descriptor is closed.
    if (close(dup(file.get())) != 0) throw_errno(path);
  } catch (const Error&) {
    unlink(path.c_str());
    throw;
  }
}

/// Workflow tools hide a task's log so that its output globs match only the task's own files.
FileVisibility select_visibility(const Job& job, const Config& config) {
  const std::string& path = job.join == "eo" ? job.error_path : job.output_path;
  const std::string name = path.substr(path.find_last_of("/:") + 1);
  const bool is_hidden = name.starts_with('.') && name != "." && name != "..";
  return is_hidden && config.report_dir.empty() ? FileVisibility::hidden : FileVisibility::visible;
}

/// Uses the scheduler's copy command. Returns "host:path".
std::string push_report_files(const UserTaskRunner& user_tasks, const UserTaskContext& context,
                              const Record& record, const std::set<ReportFormat>& formats,
                              Deadline deadline) {
  const Job& job = user_tasks.get_job();
  const MomConfig& mom = user_tasks.get_mom_config();
  const OutputDestination& destination = context.destination;
  const TemporaryDirectory staging(context.spool_directory);
  const auto run_copy_command = [deadline](const std::vector<std::string>& command) {
    const auto result = run_command(command, deadline);
    if (!result) throw Error(command.front() + " timed out");
    return *result;
  };
  const std::string host = destination.host.substr(destination.host.find('@') + 1);
  ReportFileNames names{record.job_id, select_visibility(job, user_tasks.get_config())};
  // A copy command overwrites files, and can test for one only by fetching it.
  names.skip_existing_runs({*formats.begin()}, [&](const std::string& name) {
    return run_copy_command(build_pull_command(job, mom, host, destination.directory + "/" + name,
                                               staging.get_path() / "existing"))
               .status == 0;
  });
  for (const ReportFormat format : formats) {
    const std::string name = names.get_name(format);
    write_new_file(staging.get_path() / name, get_renderer(format).render(record));
    const auto command = build_push_command(job, mom, staging.get_path() / name, destination, name);
    if (const CommandResult result = run_copy_command(command); result.status != 0) {
      std::string_view errors = trim_whitespace(result.errors);
      throw Error(fmt::format("{} exited with status {}: {}", command.front(), result.status,
                              consume_token(errors, '\n').substr(0, 200)));
    }
  }
  const auto path = std::filesystem::path(destination.directory) / names.get_name(*formats.begin());
  return fmt::format("{}:{}", host, path.lexically_normal().string());
}

/// Falls back to root's spool directory, for a user that the name service cannot resolve.
TaskResult spool_record(const UserTaskRunner& user_tasks, const Record& record) {
  const auto write_record = [&record](const UserTaskContext& context) {
    return write_report_files(record, {ReportFormat::json}, context.spool_directory);
  };
  const auto write_record_as_root = [&] {
    return write_record(
        {.spool_directory = make_spool_directory(user_tasks.get_config().state_dir, {})});
  };
  TaskResult path = user_tasks.run_task("spooling the record", write_record, Clock::now() + 500ms,
                                        SpoolAccess::yes);
  if (path) return path;
  return user_tasks.finish_task("spooling the record as root", FallibleTask(write_record_as_root),
                                Clock::now() + 300ms);
}

}  // namespace

std::string write_report_files(const Record& record, const std::set<ReportFormat>& formats,
                               const std::filesystem::path& directory, FileVisibility visibility) {
  ReportFileNames names{record.job_id, visibility};
  names.skip_existing_runs(formats, [&directory](const std::string& name) {
    struct stat info{};
    return lstat((directory / name).c_str(), &info) == 0;
  });
  for (const ReportFormat format : formats) {
    write_new_file(directory / names.get_name(format), get_renderer(format).render(record));
  }
  return (directory / names.get_name(*formats.begin())).lexically_normal();
}

std::string deliver_report_files(const UserTaskRunner& user_tasks, const Record& record,
                                 const std::set<ReportFormat>& formats, Deadline deadline) {
  const Job& job = user_tasks.get_job();
  const Config& config = user_tasks.get_config();
  const auto kind =
      resolve_output_destination(job, user_tasks.get_mom_config(), "/", config.report_dir).kind;
  // The user discards the job's output, as with -o /dev/null.
  const bool is_discarded = kind == OutputDestination::Kind::nowhere && !job.output_path.empty();
  if (formats.empty() || is_discarded) return "";

  const auto deliver_files = [&](const UserTaskContext& context) {
    switch (context.destination.kind) {
      case OutputDestination::Kind::local:
        return write_report_files(record, formats, context.destination.directory,
                                  select_visibility(job, config));
      case OutputDestination::Kind::remote:
        return push_report_files(user_tasks, context, record, formats, deadline - 200ms);
      case OutputDestination::Kind::nowhere: break;
    }
    throw Error("the job's output directory is unknown");
  };
  const TaskResult location = user_tasks.run_task(
      "delivering the record", deliver_files, deadline,
      kind == OutputDestination::Kind::remote ? SpoolAccess::yes : SpoolAccess::no);
  if (location) return *location;
  const TaskResult spool_path = spool_record(user_tasks, record);
  if (!spool_path) return fmt::format("not delivered ({})", location.error());
  return fmt::format("{} on {}, kept for {} days; it could not be delivered ({})", *spool_path,
                     job.node, kRecordRetention.count(), location.error());
}

std::string predict_report_location(const UserTaskRunner& user_tasks, Deadline deadline) {
  const Job& job = user_tasks.get_job();
  const auto format_location = [&](const UserTaskContext& context) -> std::string {
    const OutputDestination& destination = context.destination;
    if (destination.kind == OutputDestination::Kind::nowhere) return "";
    const ReportFileNames names{job.id, select_visibility(job, user_tasks.get_config())};
    const std::string path =
        (std::filesystem::path(destination.directory) / names.get_name(ReportFormat::txt))
            .lexically_normal();
    const std::string host = destination.host.substr(destination.host.find('@') + 1);
    return destination.kind == OutputDestination::Kind::remote ? host + ":" + path : path;
  };
  return user_tasks.run_task("locating the report", format_location, deadline).value_or("");
}

}  // namespace pbsmem
