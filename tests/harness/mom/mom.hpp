// A stand-in for pbs_mom: it starts jobs, tasks and hooks in the state that Torque 6.1 and
// OpenPBS 23 do. The client simulates the server.
//
//     pbs_mom HOME                         start the daemon; hooks are in HOME/mom_priv
//     pbs_mom HOME start ID KEY=VALUE...   first node: prologue, job; ends with the job
//     pbs_mom HOME finish ID [KEY=VALUE]   first node: epilogue, purge
//     pbs_mom HOME join ID KEY=VALUE...    sister: prologue.parallel
//     pbs_mom HOME leave ID [KEY=VALUE]    sister: epilogue.parallel, purge
//     pbs_mom HOME spawn ID COMMAND...     a TM task; ends with the task
//     pbs_mom HOME delete ID               TERM to the job's sessions
//
// A request prints "session PID" once its process exists and "exit STATUS" at its end. The job's
// output is HOME/spool/ID.OU and .ER. HOME/hooks.log has "ID HOOK started PID" and
// "ID HOOK ended STATUS SECONDS RUN_QUEUE_SECONDS", where the last is the time that the hook and
// the MOM waited for a CPU. The keys, and their defaults, are in job.cpp.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mom {

using StringList = std::vector<std::string>;

/// A job's keys, kept in a file so that they outlive the daemon. Those with the name of a job
/// attribute go into its .JB.
class Job {
 public:
  Job(std::string home, std::string id);
  void update_keys(const StringList& assignments);
  void remove_files() const;

  const std::string& get_id() const { return id_; }
  const std::string& get_home() const { return home_; }
  const std::map<std::string, std::string>& get_keys() const { return keys_; }
  std::string operator[](const std::string& key) const;
  int get_integer(const std::string& key) const { return std::stoi((*this)[key]); }
  bool is_openpbs() const { return (*this)["scheduler"] == "openpbs"; }
  bool is_sister() const { return get_integer("node_index") > 0; }
  /// A file of this job in mom_priv/jobs.
  std::string get_file_path(const std::string& suffix) const;
  /// The path of the file open on `descriptor`, 1 or 2.
  std::string get_log_path(int descriptor) const;
  std::string get_node_file_path() const { return home_ + "/aux//" + id_; }
  std::map<std::string, std::string> parse_request() const;

 private:
  std::string get_file_prefix() const;

  std::string home_;
  std::string id_;
  std::map<std::string, std::string> keys_;
};

// files.cpp
void write_start_files(const Job& job);
void write_job_file(const Job& job);
/// `status` is absent while it runs.
void write_task(const Job& job, int task, pid_t session, std::optional<int> status);

// hooks.cpp
/// Runs mom_priv/NAME as a child, if it exists and the job's `skip` does not name it.
int run_hook(const Job& job, const std::string& name);
/// Returns 256 + the signal number, or the exit code.
int decode_wait_status(int wait_status);
void open_logs(const Job& job);
[[noreturn]] void exec_program(const StringList& argv, const StringList& environment);

// launch.cpp: each runs in a fresh fork of the daemon.
/// Closes `started` at the exec; a status is written to it if the job cannot start.
[[noreturn]] void run_starter(const Job& job, int started);
[[noreturn]] void run_task(const Job& job, int task, const StringList& command);

// text.cpp
StringList split_string(const std::string& text, char separator);
std::string join_strings(const StringList& parts, char terminator);
std::string read_all(int descriptor);
std::string read_file(const std::string& path);
void write_all(int descriptor, const std::string& text);
/// Replaces the file at `path` atomically.
void write_file(const std::string& path, const std::string& text, mode_t mode);

}  // namespace mom
