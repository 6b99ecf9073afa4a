// Finding earlier runs in a history or in ledgers. These functions can block.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/record.hpp"

namespace pbsmem {

/// How the commands that a run executed compare with those of the script that is checked.
enum class ScriptVersion {
  unknown,  ///< it has no checksum, or ran another file
  current,
  outdated,
};

struct HistoricalRun {
  /// From ledger lines, so without programs or a timeline. `nodes` may be a subset.
  Record record;
  int node_count = 1;
  bool has_all_nodes = true;  ///< every node has a line
  std::string first_line;     ///< the first node's, for parse_submission()
  std::optional<int> array_index;
  ScriptVersion script_version = ScriptVersion::unknown;
};

struct RunSelector {
  std::string job_name;
  std::string script_path;          ///< canonical; empty if there is no file
  bool has_explicit_name = false;   ///< set by -N, not derived from the script's file name
  bool needs_problem_size = false;  ///< only runs that were given one
  std::string script_checksum;
};

/// The latest runs of a script or job name, oldest first, and the extremes among the other tasks of
/// their arrays. Runs with both the name and the script are preferred, then the script's under
/// other names, then another script's with the explicit name.
std::vector<HistoricalRun> find_similar_runs(const std::filesystem::path& history_directory,
                                             const RunSelector& selector, WallTime now);

/// Whether `job_id` is the job that a user calls `typed_id`: "52[1]" or "52-1" for "52[1].head".
bool matches_job_id(std::string_view job_id, std::string_view typed_id);

/// The latest run of a job; for an array ("52" or "52[]"), those of the tasks that died of
/// memory, oldest first, or else of the latest task.
std::vector<HistoricalRun> find_job_runs(const std::vector<std::filesystem::path>& directories,
                                         std::string_view typed_id);

}  // namespace pbsmem
