#include "delivery/history_writer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "base/user.hpp"
#include "kernel/cgroup_path.hpp"
#include "monitor/command_line.hpp"
#include "render/explanation.hpp"
#include "scheduler/job_file.hpp"
#include "scheduler/script.hpp"
#include "scheduler/submission.hpp"
#include "store/history.hpp"
#include "store/qsub_argument_cache.hpp"

namespace pbsmem {
namespace {

/// See start_detached_child().
constexpr int kCompletionFd = 3;

bool contains_identifier(std::string_view text, std::string_view name) {
  const auto is_boundary = [text](std::size_t index) {
    return index >= text.size() || !is_alphanumeric_or_in_set(text.substr(index, 1), "_");
  };
  for (std::size_t index = text.find(name); index != std::string_view::npos;
       index = text.find(name, index + 1)) {
    if (is_boundary(index - 1) && is_boundary(index + name.size())) return true;
  }
  return false;
}

/// `qsub -V` and `qsub -v NAME` take values from an environment that a resubmission lacks.
/// Credentials are not stored.
Variables select_named_variables(const Variables& variables, std::string_view text) {
  Variables selected = variables;
  std::erase_if(selected, [&](const auto& variable) {
    std::string name = variable.first;
    if (name.starts_with("PBS_") || !contains_identifier(text, name)) return true;
    // Any word may name the credential, as in AWS_ACCESS_KEY_ID and TOKEN2.
    std::ranges::replace_if(name, [](char c) { return c >= '0' && c <= '9'; }, '_');
    return std::ranges::any_of(split_string(name, '_'), is_secret_name);
  });
  return selected;
}

Submission build_submission(const Job& job, const StoredQsubArguments& arguments) {
  Submission submission{.directory = job.workdir};
  const auto command = recover_qsub_command(job, arguments);
  if (!command) return submission;
  submission.arguments = command->format_arguments();
  if (command->script.empty()) return submission;
  std::error_code error;
  submission.script_path = canonical(std::filesystem::path(job.workdir) / command->script, error);
  submission.variables = select_named_variables(
      job.variables, fmt::format("{} {}", fmt::join(submission.arguments, " "),
                                 try_read_file(submission.script_path, 1_MiB).value_or("")));
  return submission;
}

}  // namespace

void run_detached_task(const std::function<void()>& work, Clock::duration max_wait) {
  constexpr int kMaxAttemptCount = 2;
  for (int attempt = 1; attempt <= kMaxAttemptCount; ++attempt) {
    try {
      Pipe pipe = make_pipe();
      start_detached_child(
          [&work] {
            set_alarm(1min);
            work();
            close(kCompletionFd);  // the caller need not wait for the exit
          },
          pipe.writer.get());
      pipe.writer.reset();
      std::vector<pollfd> requests{{pipe.reader.get(), POLLIN, 0}};
      poll_until(requests, Clock::now() + max_wait);
      return;
    } catch (const Error& error) {
      log_message_async(Severity::warning,
                        fmt::format("starting a detached task: {}", error.what()));
    }
  }
}

void add_job_to_history(const Job& job, const Record& record, const std::string& location,
                        const std::optional<CheckpointStore>& store) {
  std::optional<StoredQsubArguments> arguments;
  if (store) {
    const QsubArgumentCache cache(*store, job);
    arguments = cache.read_arguments();
    cache.unlink_file();
  }
  // The user may have edited the original. The MOM deletes this copy after the epilogue.
  const std::string script = read_job_script(job);
  const auto write_history = [&] {
    const bool needs_query = !arguments || arguments->joined_arguments.empty();
    std::optional<QsubArgumentCache> cache;
    if (store && needs_query && job.id.contains('[')) cache.emplace(*store, job);
    const Account user = require_account(job.user);
    switch_user(user, job.group);
    if (needs_query) arguments = query_qsub_arguments(job);
    if (cache) cache->append_arguments(*arguments);

    Submission submission = build_submission(job, *arguments);
    // The location of a record that was not delivered is a sentence.
    const bool is_path = is_alphanumeric_or_in_set(location.substr(location.rfind('.') + 1), "");
    submission.record_path = is_path ? location : "";
    submission.script_checksum = compute_script_checksum(script);
    append_to_history(get_history_directory(user.home), remove_arguments(record), submission);
  };
  // The scheduler kills what remains in a job's cgroup after the epilogue.
  detach_from_job_cgroups(job.id);
  run_detached_task(write_history, arguments ? 0ms : kHistoryWait);
}

}  // namespace pbsmem
