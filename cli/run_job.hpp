// The job that `pbsmem run` builds from its command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "cli/job_options.hpp"

namespace pbsmem::cli {

class LocalJob {
 public:
  /// `argv` is the command, or the script and its arguments. Throws Error for an invalid request or
  /// script.
  LocalJob(const JobOptions& options, Arguments argv, bool is_script);

  /// Its `variables` are added to the job's environment: -v, and those that the scheduler sets.
  const Job& get_job() const { return job_; }
  const std::vector<ResourceSetting>& get_resource_settings() const { return resource_settings_; }
  const Arguments& get_argv() const { return argv_; }
  /// Canonical; empty for a command, or a script from a pipe.
  const std::string& get_script_path() const { return script_path_; }
  const std::string& get_script_checksum() const { return script_checksum_; }
  /// The value of the scheduler's array variable, from -v or the environment; empty if unset.
  std::string get_array_index() const;
  /// Where the script does not do what it appears to.
  const std::vector<std::string>& get_warnings() const { return warnings_; }

 private:
  void set_identity();
  void set_interpreter(const std::string& script_text, const std::string& shell);
  void set_scheduler_environment();

  Job job_;
  std::vector<ResourceSetting> resource_settings_;
  Arguments argv_;
  std::string script_path_;
  std::string script_checksum_;
  std::vector<std::string> warnings_;
  std::optional<TemporaryDirectory> temporary_directory_;
};

}  // namespace pbsmem::cli
