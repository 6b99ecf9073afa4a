// One run of a job, as the scheduler describes it to this node.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/request.hpp"

namespace pbsmem {

using Variables = std::map<std::string, std::string>;

enum class NodeRole { first, sister };

/// A job's allocation on one node.
struct Host {
  std::string name;
  std::optional<int> cores;
  std::optional<Bytes> mem;   ///< where the scheduler assigns it per node (select=, -L)
  std::optional<Bytes> vmem;  ///< likewise

  bool operator==(const Host&) const = default;
};

/// A string is empty until the scheduler has reported it.
struct Job {
  Scheduler scheduler = Scheduler::torque;
  NodeRole role = NodeRole::first;
  std::string id;
  std::string name;
  std::string user;
  std::string group;
  std::string queue;
  std::string account;
  Request request;
  std::string node;               ///< this node, as the scheduler names it
  std::vector<Host> hosts;        ///< each node once, the first node first
  std::optional<int> node_index;  ///< its index in `hosts`, if the scheduler reports it
  std::string mom_priv;           ///< the MOM's private directory
  std::string job_file;           ///< its .JB, which may not exist yet
  std::string workdir;            ///< PBS_O_WORKDIR

  // From the job file.
  std::string client_dir;   ///< where qstat and qdel are; empty for the PATH
  std::string run;          ///< distinguishes reruns: start_time (Torque) or run_count (OpenPBS)
  std::string owner;        ///< user@host
  std::string output_path;  ///< Output_Path, verbatim
  std::string error_path;   ///< Error_Path, verbatim
  std::string join;         ///< Join_Path: n, oe or eo
  std::string keep;         ///< Keep_Files
  std::optional<mode_t> umask;
  bool interactive = false;
  Variables variables;  ///< Variable_List; the user controls it

  /// This node's entry in `hosts`, or null.
  const Host* find_local_host() const;
  /// The id with `run`, as in "4711.head+1799089200": the same on every node of one run.
  std::string get_run_id() const;
};

/// Whether two names are one host's: equal, or one is the other without its domain.
bool is_same_host(std::string_view first, std::string_view second);

/// Whether the text is shaped like a job id, and so can be part of a path or an argument.
bool is_job_id(std::string_view text);

/// Safe as part of a file name, without the server: "4711" for "4711.head", "52-1" for
/// "52[1].head". Never empty, and only [A-Za-z0-9_-].
std::string get_file_stem(std::string_view job_id);

/// "52[].head" for "52[1].head"; the id itself for a job outside an array.
std::string get_array_parent_id(std::string_view job_id);

}  // namespace pbsmem
