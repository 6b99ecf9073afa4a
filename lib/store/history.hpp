// A user's history: ~/.local/state/pbsmem/ledger/NODE-YYYY-MM.jsonl. Its lines are ledger lines
// with the fields of a Submission. Call these functions as the user; they can block.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "model/record.hpp"

namespace pbsmem {

constexpr std::chrono::days kHistoryRetention{365};

/// How a job was submitted, and where its record is. Empty means unknown.
struct Submission {
  std::string record_path;
  std::string script_path;             ///< canonical
  std::string directory;               ///< where qsub ran
  std::vector<std::string> arguments;  ///< qsub's
  Variables variables;  ///< those of the job's environment that the script or `arguments` name
  std::string script_checksum;    ///< of the script as it was submitted
  std::string local_array_index;  ///< the task that `pbsmem run` was given as a variable

  bool operator==(const Submission&) const = default;
};

std::filesystem::path get_history_directory(const std::filesystem::path& home);
/// Under $HOME, or else the caller's home directory.
std::filesystem::path get_history_directory();

/// The file for the record's first node and month. Nodes share no file, since appends to one are
/// not atomic on NFS.
std::filesystem::path get_history_file(const std::filesystem::path& directory,
                                       const Record& record);

/// A line for each node that reported.
std::string serialize_history_lines(const Record& record, const Submission& submission);
/// Fields that are missing or invalid are empty.
Submission parse_submission(std::string_view history_line);

/// With mode 0700. Returns false, and creates nothing, if the home directory is missing, or if
/// root has another user's, as under sudo.
bool create_history_directory(const std::filesystem::path& directory);

/// Appends the record's lines, and deletes the files of months older than kHistoryRetention. Throws
/// Error.
void append_to_history(const std::filesystem::path& directory, const Record& record,
                       const Submission& submission);

}  // namespace pbsmem
