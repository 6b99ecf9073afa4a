#include "scheduler/job_file.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/file.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/exit_status.hpp"
#include "scheduler/server.hpp"

namespace pbsmem {
namespace {

/// Enough for a whole environment (-V), and for the records of 50,000 tasks.
constexpr Bytes kMaxJobFileSize = 64_MiB;

/// A struct taskfix starts with the job's id, whose size depends on the build, and ends identically
/// in every version of both schedulers.
struct TaskRecord {
  std::int32_t parent;  ///< 0 for the job's shell
  std::int32_t number;
  std::int32_t state;
  std::int32_t session;
  std::int32_t exit_status;
  std::array<std::int32_t, 16> reserved;
};
constexpr std::int32_t kTaskRunning = 1;

std::vector<TaskRecord> read_tasks(const Job& job) {
  std::vector<TaskRecord> tasks;
  if (job.job_file.empty()) return tasks;
  const auto add_task = [&](std::string_view record) {
    constexpr std::size_t kSize = sizeof(TaskRecord);
    if (record.size() <= job.id.size() + kSize || !record.starts_with(job.id + '\0')) return;
    std::memcpy(&tasks.emplace_back(), record.data() + record.size() - kSize, kSize);
  };
  const auto path = std::filesystem::path(job.job_file).replace_extension(".TK");
  // OpenPBS has a file for each task.
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; entry != end;
       entry.increment(error)) {
    add_task(try_read_file(entry->path(), kMaxJobFileSize).value_or(""));
  }
  // Torque has one, indexed by task; a build for longer job numbers has the larger records.
  const std::string table = try_read_file(path, kMaxJobFileSize).value_or("");
  for (const std::size_t size : {1136, 1140}) {
    if (table.size() % size != 0) continue;
    for (std::size_t offset = 0; offset < table.size(); offset += size)
      add_task(std::string_view(table).substr(offset, size));
  }
  return tasks;
}

}  // namespace

std::optional<JobAttributes> read_job_attributes(const Job& job) {
  return parse_job_file(try_read_file(job.job_file, kMaxJobFileSize).value_or(""), job.id);
}

bool read_job_file(Job& job, Deadline deadline) {
  // Torque saves the file by unlinking it and linking the new one.
  constexpr int kMaxAttempts = 4;
  constexpr auto kRetryInterval = 5ms;
  for (int attempt = 1;; ++attempt) {
    if (const auto attributes = read_job_attributes(job)) {
      apply_attributes(job, *attributes);
      job.client_dir = find_client_dir(job);
      return true;
    }
    if (attempt == kMaxAttempts || Clock::now() + kRetryInterval > deadline) return false;
    std::this_thread::sleep_for(kRetryInterval);
  }
}

std::string read_job_script(const Job& job) {
  const auto path = std::filesystem::path(job.job_file).replace_extension(".SC");
  return try_read_file(path, 64_MiB).value_or("");
}

std::vector<pid_t> read_task_sessions(const Job& job) {
  std::vector<pid_t> sessions;
  for (const TaskRecord& task : read_tasks(job)) {
    if (task.state == kTaskRunning && task.session > 1) sessions.push_back(task.session);
  }
  return sessions;
}

int count_spawned_tasks(const Job& job) {
  return static_cast<int>(std::ranges::count_if(read_tasks(job), [](const TaskRecord& task) {
    return task.parent != 0 && task.session != 0;
  }));
}

std::optional<int> read_task_signal(const Job& job) {
  for (const TaskRecord& task : read_tasks(job)) {
    if (task.parent == 0 || task.state <= kTaskRunning) continue;
    const std::optional<int> signal = decode_exit_status(job.scheduler, task.exit_status).signal;
    // The MOM itself ends the tasks that are left with these two.
    if (signal && signal != SIGTERM && signal != SIGKILL) return signal;
  }
  return std::nullopt;
}

}  // namespace pbsmem
