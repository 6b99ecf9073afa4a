// Where the scheduler delivers a job's logs, and so where pbsmem's files go.
#pragma once

#include <string>
#include <vector>

#include "model/job.hpp"
#include "scheduler/mom.hpp"

namespace pbsmem {

/// A directory, chosen by the user: open it only as the user.
struct OutputDestination {
  enum class Kind { nowhere, local, remote };
  Kind kind = Kind::nowhere;
  std::string directory;  ///< absolute if local; if remote, may be relative to the home there
  std::string host;       ///< remote only, as user@host
  /// The user named the file that gets stdout like data (result.csv), so no report goes into it.
  bool stdout_is_data = false;
};

/// The directory of the job's output file, by the scheduler's own rules (-j, -k, $usecp,
/// variables). An interactive job's is its working directory. `report_dir`, unless empty,
/// overrides it and is relative to the working directory. Touches no file and runs nothing.
OutputDestination resolve_output_destination(const Job& job, const MomConfig& mom,
                                             const std::string& home,
                                             const std::string& report_dir = {});

/// The scheduler's own remote copy command, for one file to or from a remote destination.
/// No part of the directory or the name can reach a shell or be read as an option; Error is
/// thrown where that cannot be had.
std::vector<std::string> build_push_command(const Job& job, const MomConfig& mom,
                                            const std::string& local_file,
                                            const OutputDestination& to, const std::string& name);
/// Fetches `remote_file`, an absolute path on another node of the job.
std::vector<std::string> build_pull_command(const Job& job, const MomConfig& mom,
                                            const std::string& node, const std::string& remote_file,
                                            const std::string& local_file);

}  // namespace pbsmem
