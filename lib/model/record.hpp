// The record of one run of a job. Every form of the report is rendered from it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/job.hpp"
#include "model/measurement.hpp"
#include "model/recommendation.hpp"
#include "model/site.hpp"

namespace pbsmem {

constexpr int kRecordFormat = 1;

enum class Verdict {
  fit,
  asked_too_much,
  used_too_much,
  limit_hit,
  oom_killed,
  scheduler_killed,
  policy_killed,
  failed_other,
  unmeasured,
};

/// The name in a record: "limit_hit".
std::string_view get_verdict_name(Verdict verdict);
std::optional<Verdict> parse_verdict(std::string_view name);

/// One matched message.
struct LogMatch {
  std::string kind;            ///< what the message means; a name from the table of messages
  std::string line;            ///< the matched line: bounded, printable ASCII
  std::string file;            ///< where it was found
  std::optional<Bytes> size;   ///< the refused size, if the message has it
  bool is_fatal = false;       ///< its context shows that the program exited with this message
  bool is_superseded = false;  ///< an unrelated error follows it

  bool operator==(const LogMatch&) const = default;
};

struct Note {
  std::string code;
  std::string text;

  bool operator==(const Note&) const = default;
};

/// The code of the note which says that the suggested request applies only if memory was the cause.
constexpr std::string_view kPossibleRefusal = "possible_refusal";
/// The code of the note which says that a process was refused memory and continued.
constexpr std::string_view kAllocationRefused = "allocation_refused";

/// The job was over its allowance on a node, and the policy acted.
struct PolicyBreach {
  bool killed = false;     ///< otherwise it was warned
  bool emergency = false;  ///< the node was about to run out, so there was no grace
  Bytes used;              ///< unreclaimable memory, from an smaps scan
  Bytes allowance;
  bool by_request = false;  ///< the allowance is its own mem or pmem, not cores x ram_per_core
  Seconds at{};
  bool audit = false;  ///< under `policy = audit`: recorded, but no report or mail mentions it

  bool operator==(const PolicyBreach&) const = default;
};

/// The node itself.
struct MachineInfo {
  std::string kernel;
  std::optional<int> cores;
  std::optional<Bytes> ram;
  std::optional<Bytes> swap;
  std::optional<Bytes> ram_per_core;  ///< the site's ratio, where it sets one or its policy is on

  bool operator==(const MachineInfo&) const = default;
};

struct NodeReport {
  std::string name;
  std::optional<int> cores;  ///< the job's, on this node
  std::optional<Bytes> mem;  ///< its share of `mem`, where the scheduler assigns one
  bool reported = true;      ///< false: its report is missing, and the members below are empty
  MachineInfo machine;
  Measurement measurement;
  std::vector<LogMatch> log_matches;
  bool output_read = false;  ///< some of the job's output could be searched for messages
  std::optional<PolicyBreach> breach;
  std::optional<int> task_signal;  ///< that ended a task which the MOM spawned here

  bool operator==(const NodeReport&) const = default;
};

struct Record {
  // What happened.
  Scheduler scheduler = Scheduler::torque;
  bool standalone = false;       ///< made by `pbsmem run`, on one machine and with no scheduler
  bool no_limit = false;         ///< `pbsmem run --no-limit`: the request was not applied
  std::string enclosing_job_id;  ///< the job inside which `pbsmem run` ran, if any
  std::string version;           ///< pbsmem's
  std::string job_id;
  std::string job_name;
  std::string user;
  std::string group;
  std::string queue;
  std::string account;
  std::string run_id;
  bool interactive = false;
  std::optional<int> exit_status;  ///< absent if the epilogue did not run
  std::optional<WallTime> start_time;
  std::optional<WallTime> end_time;
  std::optional<Seconds> walltime;
  std::optional<int> cores;
  Request request;
  std::optional<double> problem_size;  ///< from `pbsmem run --size` or PBSMEM_SIZE
  std::optional<Bytes> scheduler_mem;  ///< what qstat shows as resources_used.mem
  std::string help_text;
  std::vector<NodeReport> nodes;  ///< every node of the job, the first node first; never empty

  // Set by explain_job(), which retains existing notes.
  Peaks peaks;
  ProcessLimits limits;
  Verdict verdict = Verdict::unmeasured;
  std::vector<std::string> explanation;  ///< the report's first sentences
  std::vector<Note> notes;
  std::optional<std::string> suggested_request;
  Recommendation recommendation;  ///< its reasons are not stored: `explanation` has them as text

  // From add_scheduler_context(), on the first node.
  SiteInfo site;                          ///< only `enforcement` is stored
  std::optional<Request> queue_defaults;  ///< the sizes in `request` that the queue supplied
  std::vector<ResourceSetting> resource_settings;  ///< not stored

  bool operator==(const Record&) const = default;
};

}  // namespace pbsmem
