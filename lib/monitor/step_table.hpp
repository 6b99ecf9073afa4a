// One job's commands, in bounded space however many it runs. Pure.
#pragma once

#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "model/activity.hpp"
#include "monitor/observer.hpp"

namespace pbsmem {

struct RunningProcess {
  JobStep step;  ///< `command` is empty until it has been read
  pid_t parent = 0;
  bool never_execed = false;
  bool is_worker = false;  ///< its parent runs the same program, which is no shell
  int command_read_count = 0;
};

class StepTable {
 public:
  static constexpr std::size_t kMaxSteps = 48;

  explicit StepTable(const std::vector<JobStep>& resumed = {});

  /// `start` is when a process that is not yet known was forked.
  RunningProcess& update_process(const ProcessObservation& observation, Seconds start,
                                 Seconds elapsed);
  RunningProcess* find_process(pid_t pid);
  /// The caller has set the step's end and status.
  void finish_process(pid_t pid);

  /// With the running ones, by start time.
  std::vector<JobStep> list_steps() const;

 private:
  /// The command, exit status and signal, and whether it has ended.
  using StepKey = std::tuple<std::string, std::optional<int>, std::optional<int>, bool>;
  using StepMap = std::map<StepKey, JobStep>;

  static void insert_step(StepMap& steps, JobStep step);
  static void prune_steps(StepMap& steps);

  std::unordered_map<pid_t, RunningProcess> running_;
  StepMap finished_;
  std::vector<JobStep> resumed_running_;
};

}  // namespace pbsmem
