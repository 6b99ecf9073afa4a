// The #PBS lines of a job script. Pure.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/job.hpp"

namespace pbsmem {

/// One qsub option. `value` has no quotes.
struct Directive {
  char option = 0;
  std::string value;
  int line = kCommandLine;
  bool has_unquoted_space = false;    ///< as in "-l mem=2 gb"; `value` omits it
  bool has_trailing_comment = false;  ///< a # follows it on its line
};

struct InvalidLine {
  int line = 0;
  std::string cause;
};

struct JobScript {
  Job job;                            ///< scheduler, name, queue, account, request and -v variables
  std::string shell;                  ///< -S; empty if not given
  std::vector<Directive> directives;  ///< those that have a value, in order
  std::vector<ResourceSetting> resource_settings;  ///< of every -l and -L, in order
  std::vector<int> ignored_lines;                  ///< #PBS lines below the first command
  std::vector<InvalidLine> invalid_lines;          ///< in order; see skips_invalid_lines
};

struct ScriptOptions {
  /// If absent, it is inferred from the resources, options and variables that the script uses.
  std::optional<Scheduler> scheduler;
  std::vector<std::string> resource_lists;  ///< -l arguments, which override the script's
  std::vector<std::string> variable_lists;  ///< -v arguments, likewise
  std::vector<std::string> arguments;       ///< other qsub options, likewise
  /// Overrides the scheduler's trait: in Torque 2.5 the first line wins.
  std::optional<bool> first_directive_wins;
  bool skips_invalid_lines = false;  ///< lists them in the result, and does not throw
};

/// Reads directives as qsub does. Throws Error with "FILE:LINE: ..." for an invalid one. For a
/// command without a script, pass empty text.
JobScript parse_script(std::string_view text, std::string_view file_name,
                       const ScriptOptions& options = {});

/// Identifies a script's commands. Directives, comment lines, indentation and line endings do not
/// affect it. Empty for a script without commands.
std::string compute_script_checksum(std::string_view text);

/// The -l and -L settings in a server's record of qsub's arguments; none if it is malformed.
std::vector<ResourceSetting> parse_argument_settings(std::string_view arguments);

/// The setting that qsub uses for a resource, or null.
const ResourceSetting* find_setting(std::span<const ResourceSetting> settings,
                                    std::string_view name);

/// The request that results from the effective settings. Skips invalid values.
Request build_request(std::span<const ResourceSetting> settings, Scheduler scheduler);

}  // namespace pbsmem
