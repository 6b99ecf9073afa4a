// pbsmem run: a job's limits, measurement and report, with no scheduler and no root.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/error.hpp"
#include "cli/command.hpp"
#include "cli/run_job.hpp"
#include "cli/run_process.hpp"
#include "cli/run_signals.hpp"
#include "delivery/history_writer.hpp"
#include "delivery/report_files.hpp"
#include "lifecycle/finalize_job.hpp"
#include "render/explanation.hpp"
#include "scheduler/limits.hpp"
#include "store/history.hpp"

namespace pbsmem::cli {
namespace {

constexpr std::string_view kRunUsage =
    "pbsmem run [OPTION...] -- COMMAND...\n"
    "       pbsmem run [OPTION...] SCRIPT [-- ARGUMENT...]";

struct RunOptions {
  JobOptions job;
  std::string output_directory;
  bool has_no_limit = false;
};

/// Delivers to this process's own directory, history and stderr.
class LocalReportSink : public ReportSink {
 public:
  LocalReportSink(const LocalJob& job, const Config& config, const RunResult& result,
                  bool has_no_limit)
      : job_(job), config_(config), result_(result), has_no_limit_(has_no_limit) {}

  void collect_evidence(Record& record, std::size_t node_index) override {
    record.nodes[node_index].log_matches = result_.output_scan.log_matches;
    record.nodes[node_index].output_read = result_.output_scan.output_read;
    record.resource_settings = job_.get_resource_settings();
    record.no_limit = has_no_limit_;
    if (const char* id = std::getenv("PBS_JOBID")) record.enclosing_job_id = id;
  }

  std::string store_record(const Record& record, const std::string& /*ledger_line*/) override {
    const Submission submission{.record_path = write_record(record),
                                .script_path = job_.get_script_path(),
                                .script_checksum = job_.get_script_checksum(),
                                .local_array_index = job_.get_array_index()};
    if (config_.user_history) {
      run_detached_task(
          [&] { append_to_history(get_history_directory(), remove_arguments(record), submission); },
          kHistoryWait);
    }
    return submission.record_path;
  }

  void send_report(const Record& /*record*/, const std::string& text) override {
    // The exit status is the job's, even if stderr has no reader.
    if (config_.report_to != ReportStream::none) std::fputs(text.c_str(), stderr);
  }

 private:
  /// Falls back to the temporary directory, so that the record is not lost.
  std::string write_record(const Record& record) const {
    if (config_.report_files.empty()) return "";
    for (const auto& directory : {std::filesystem::path(config_.report_dir), {P_tmpdir}}) {
      try {
        return write_report_files(record, config_.report_files, directory);
      } catch (const Error& error) {
        print_warning(error.what());
      }
    }
    return "";
  }

  const LocalJob& job_;
  const Config& config_;
  const RunResult& result_;
  bool has_no_limit_;
};

Config load_run_config(const Job& job, const std::string& output_directory) {
  const ConfigFile file = ConfigFile::load_file();
  Config config = file.resolve_config(job.node, job.queue, job.user);
  Variables variables = job.variables;
  for (const char* name : {"PBSMEM_REPORT_TO", "PBSMEM_REPORT_FILES", "PBSMEM_REPORT_DIR"}) {
    if (const char* value = std::getenv(name)) variables.emplace(name, value);
  }
  std::ranges::for_each(file.get_errors(), print_warning);
  std::ranges::for_each(apply_user_variables(config, variables), print_warning);
  if (!output_directory.empty()) config.report_dir = output_directory;
  if (config.report_dir.empty()) config.report_dir = ".";
  if (config.report_files.empty()) return config;
  if (access((config.report_dir + "/.").c_str(), W_OK | X_OK) != 0) {
    throw_errno("cannot write the record in " + config.report_dir);
  }
  // The job may remove the current directory.
  config.report_dir = std::filesystem::absolute(config.report_dir);
  return config;
}

RunResult run_job_and_report(const LocalJob& job, const RunOptions& options) {
  std::ranges::for_each(job.get_warnings(), print_warning);
  const Config config = load_run_config(job.get_job(), options.output_directory);
  const ProcessLimits limits =
      options.has_no_limit
          ? ProcessLimits()
          : plan_limits(job.get_job(), {}).get_effective_limits(config.apply_pvmem);
  const WallTime start_time = get_wall_time();
  const auto result = run_local_job(job, limits, config);
  if (!result) {
    print_warning(fmt::format("{}: {}", job.get_argv().front(), result.error().message()));
    return {.exit_status = result.error() == std::errc::no_such_file_or_directory ? 127 : 126};
  }

  FinishedJob finished{.config = config, .standalone = true};
  finished.checkpoint.job = job.get_job();
  finished.checkpoint.start_time = start_time;
  finished.checkpoint.planned_limits = apply_inherited_limits(limits);
  finished.checkpoint.snapshot = result->snapshot;
  finished.exit.emplace().status = result->exit_status;
  LocalReportSink sink(job, config, *result, options.has_no_limit);
  finalize_job(finished, sink);
  return *result;
}

int run_job_command(const Arguments& arguments) {
  reserve_standard_fds();
  RunOptions run_options;
  po::options_description options("Options", 100);
  run_options.job.add_options(options);
  options.add_options()  //
      ("no-limit", po::bool_switch(&run_options.has_no_limit),
       "set no limit, and compare what the job needs with its request")  //
      ("output,o", po::value(&run_options.output_directory)->value_name("DIR"),
       "where the record goes (default: the current directory)");
  const auto separator = std::ranges::find(arguments, "--");
  auto argv = parse_options({arguments.begin(), separator}, kRunUsage, options,
                            "; put -- before a command, or before a script's arguments");
  if (!argv) return 0;
  const bool is_script = !argv->empty();
  if (separator != arguments.end()) argv->insert(argv->end(), separator + 1, arguments.end());
  if (argv->empty()) throw Error("expected a script, or -- and a command");

  const RunResult result =
      run_job_and_report(LocalJob(run_options.job, *argv, is_script), run_options);
  // A shell leaves a loop only if its child was terminated by the signal.
  if (result.is_interrupted) raise_blocked_signal(SIGINT);
  return result.exit_status;
}

const Command kRun("run", "run a command or a job script here, and report its memory",
                   run_job_command);

}  // namespace
}  // namespace pbsmem::cli
