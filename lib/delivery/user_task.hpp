// Work in a child process, with a deadline. Only for a single-threaded process.
#pragma once

#include <expected>
#include <filesystem>
#include <functional>

#include "base/subprocess.hpp"
#include "base/user.hpp"
#include "config/config.hpp"
#include "scheduler/destination.hpp"

namespace pbsmem {

/// What the work returned, or why it failed.
using TaskResult = std::expected<std::string, std::string>;

/// A ForkedTask that retries a failed fork, and returns failures instead of throwing them.
class FallibleTask {
 public:
  explicit FallibleTask(const std::function<std::string()>& work);
  TaskResult wait_for_result(Deadline deadline);

 private:
  std::optional<ForkedTask> task_;
  std::string fork_error_;
};

struct UserTaskContext {
  Account account;
  OutputDestination destination;
  std::filesystem::path spool_directory;  ///< only with SpoolAccess::yes
};

enum class SpoolAccess { no, yes };

/// Runs work with the uid, groups and umask of a job's user. `job` and `config` must outlive it.
class UserTaskRunner {
 public:
  using TaskFunction = std::function<std::string(const UserTaskContext&)>;

  UserTaskRunner(const Job& job, const Config& config)
      : job_(job), config_(config), mom_config_(read_mom_config(job.mom_priv)) {}

  FallibleTask start_task(const TaskFunction& work,
                          SpoolAccess spool_access = SpoolAccess::no) const;
  /// Logs a failure, with the job id and `operation`.
  TaskResult finish_task(std::string_view operation, FallibleTask task, Deadline deadline) const;
  TaskResult run_task(std::string_view operation, const TaskFunction& work, Deadline deadline,
                      SpoolAccess spool_access = SpoolAccess::no) const;

  const Job& get_job() const { return job_; }
  const Config& get_config() const { return config_; }
  const MomConfig& get_mom_config() const { return mom_config_; }

 private:
  const Job& job_;
  const Config& config_;
  MomConfig mom_config_;
};

}  // namespace pbsmem
