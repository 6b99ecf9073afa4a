// Reads that can block: where a job's processes write, and which cgroup they are in.
#pragma once

#include <filesystem>
#include <functional>
#include <utility>
#include <vector>

#include "kernel/procfs.hpp"
#include "model/measurement.hpp"

namespace pbsmem {

/// The regular files behind the stdout and stderr of `pids`, added to the known `files`.
std::vector<OutputFile> find_output_files(const ProcFs& proc, const std::vector<pid_t>& pids,
                                          std::vector<OutputFile> files);

/// Adds the new files, up to a fixed count; beyond it the latest replace the middle ones.
void merge_outputs(std::vector<OutputFile>& known, const std::vector<OutputFile>& found);

struct CgroupCheckResult {
  std::vector<pid_t> checked_pids;
  std::vector<std::filesystem::path> job_cgroups;  ///< those that the processes were already in
  std::vector<std::pair<pid_t, Bytes>> attached;   ///< with the memory that they had by then
  bool has_external_process = false;               ///< one remains outside the job's cgroups
};

/// Finds each process's job cgroup, and calls `attach_process`, if set, for those that have none.
CgroupCheckResult check_cgroup_membership(const ProcFs& proc,
                                          const std::vector<ProcessId>& processes,
                                          const std::string& job_id,
                                          const std::function<bool(ProcessId)>& attach_process);

}  // namespace pbsmem
