// pbsmem resubmit: submits a job again with its suggested request.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/foreground_process.hpp"
#include "base/shell_quote.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "cli/command.hpp"
#include "model/record_queries.hpp"
#include "scheduler/site.hpp"
#include "submission/resubmission.hpp"

namespace pbsmem::cli {
namespace {

std::vector<HistoricalRun> find_runs_to_resubmit(const std::string& job_id) {
  if (!is_job_id(job_id)) throw Error(quote_input(job_id) + " is not a job id");
  const auto directory = get_history_directory();
  auto runs = find_job_runs({directory}, job_id);
  if (runs.empty()) {
    throw Error(fmt::format("job {} is not in your history, {}; a job is added when it ends",
                            job_id, directory.string()));
  }
  const Record& record = runs.back().record;
  if (!matches_job_id(record.job_id, job_id) && !is_memory_failure(record.verdict)) {
    throw Error(fmt::format("no task of array {} died of memory", job_id));
  }
  return runs;
}

/// qsub shares this process's streams, since it prints the id and may prompt.
int run_qsub(Arguments argv, const Submission& submission) {
  if (const auto installation = detect_installation()) {
    argv.front() = std::filesystem::path(installation->client_directory) / argv.front();
  }
  Variables variables = submission.variables;
  variables["PWD"] = submission.directory;
  const auto pid = start_foreground_process(argv, variables);
  if (!pid) throw Error(fmt::format("running {}: {}", argv.front(), pid.error().message()));
  int wait_status = 0;
  if (waitpid(*pid, &wait_status, 0) < 0) throw_errno("waiting for qsub");
  return convert_to_shell_status(wait_status);
}

int run_resubmit_command(const Arguments& arguments) {
  bool is_dry_run = false;
  po::options_description options("Options");
  options.add_options()("dry-run,n", po::bool_switch(&is_dry_run),
                        "print the qsub command and submit nothing");
  const auto operands = parse_options(
      arguments,
      "pbsmem resubmit ID [--dry-run]\n\n"
      "Submits a job again with the request that its report suggests, and its other options\n"
      "unchanged. Of an array, only the tasks that died of memory.",
      options);
  if (!operands) return 0;
  if (operands->size() != 1) throw Error("expected one job id, as in 'pbsmem resubmit 4711'");

  const auto plan = plan_resubmission(find_runs_to_resubmit(operands->front()));
  if (!plan) throw Error(plan.error());
  const Submission& submission = plan->submission;
  if (chdir(submission.directory.c_str()) != 0) throw_errno(submission.directory);
  if (!path_exists(plan->commands.front().script)) {
    throw Error(fmt::format("the job's script, {}, no longer exists", submission.script_path));
  }
  if (plan->has_removed_dependencies) print_warning("-W depend is omitted, since the job has run");
  for (const QsubCommand& command : plan->commands) {
    Arguments argv{"qsub"};
    argv.append_range(command.format_arguments());
    fmt::print(is_dry_run ? stdout : stderr, "cd {} && {}\n",
               sanitize_ascii(quote_shell_word(submission.directory)),
               sanitize_ascii(quote_shell_command(argv)));
    if (const int status = is_dry_run ? 0 : run_qsub(argv, submission); status != 0) return status;
  }
  return 0;
}

const Command kResubmit{"resubmit", "submit a job again with its suggested request",
                        run_resubmit_command};

}  // namespace
}  // namespace pbsmem::cli
