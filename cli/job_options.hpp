// The options by which `run` and `check` describe a job.
#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"
#include "scheduler/script.hpp"
#include "scheduler/site.hpp"
#include "submission/finding.hpp"

namespace pbsmem::cli {

constexpr Bytes kMaxScriptSize = 16_MiB;

struct JobOptions {
  Arguments qsub_arguments;  ///< -l, -N, -q and -v, which override the script's
  std::optional<Scheduler> scheduler;
  bool skips_invalid_lines = false;  ///< as in ScriptOptions

  /// Adds those options, --scheduler and --size. They are stored in this object.
  void add_options(po::options_description& options);

  /// The scheduler is --scheduler's, else the installation's, else inferred from the script. The
  /// variables include PBSMEM_SIZE from this process's environment. Throws Error.
  JobScript parse_job(std::string_view script_text, std::string_view script_name,
                      const std::optional<SchedulerInstallation>& installation) const;
};

/// Throws Error if `path` is not a readable text file.
std::string read_script_file(const std::string& path);

/// "job.pbs:3: TEXT", printable ASCII. `label` precedes the text.
std::string format_finding(const JobFinding& finding, std::string_view script_name,
                           std::string_view label = {});

}  // namespace pbsmem::cli
