#include "delivery/user_task.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <thread>

#include "base/error.hpp"
#include "store/spool.hpp"

namespace pbsmem {

FallibleTask::FallibleTask(const std::function<std::string()>& work) {
  constexpr int kMaxAttemptCount = 3;
  for (int attempt = 0; attempt < kMaxAttemptCount && !task_; ++attempt) {
    std::this_thread::sleep_for(5ms * attempt);
    try {
      task_.emplace(work);
    } catch (const Error& error) {
      fork_error_ = error.what();
    }
  }
}

TaskResult FallibleTask::wait_for_result(Deadline deadline) {
  if (!task_) return std::unexpected(fork_error_);
  try {
    return task_->wait_for_result(deadline);
  } catch (const Error& error) {
    task_.reset();  // kills the child, so that it cannot complete after the caller's fallback
    return std::unexpected(error.what());
  }
}

FallibleTask UserTaskRunner::start_task(const TaskFunction& work, SpoolAccess spool_access) const {
  return FallibleTask([&] {
    UserTaskContext context{.account = require_account(job_.user)};
    context.destination =
        resolve_output_destination(job_, mom_config_, context.account.home, config_.report_dir);
    if (spool_access == SpoolAccess::yes) {
      context.spool_directory = make_spool_directory(config_.state_dir, context.account);
    }
    switch_user(context.account, job_.group);
    umask(job_.umask.value_or(077));
    return work(context);
  });
}

TaskResult UserTaskRunner::finish_task(std::string_view operation, FallibleTask task,
                                       Deadline deadline) const {
  TaskResult result = task.wait_for_result(deadline);
  if (!result) {
    log_message_async(Severity::warning,
                      fmt::format("job {}: {}: {}", job_.id, operation, result.error()));
  }
  return result;
}

TaskResult UserTaskRunner::run_task(std::string_view operation, const TaskFunction& work,
                                    Deadline deadline, SpoolAccess spool_access) const {
  return finish_task(operation, start_task(work, spool_access), deadline);
}

}  // namespace pbsmem
