// The qsub commands that repeat a job with its suggested request. Pure.
#pragma once

#include <expected>
#include <string>
#include <vector>

#include "scheduler/submission.hpp"
#include "store/history.hpp"
#include "submission/past_runs.hpp"

namespace pbsmem {

struct ResubmissionPlan {
  Submission submission;              ///< the original: its directory and variables
  std::vector<QsubCommand> commands;  ///< several where one array option cannot name the tasks
  bool has_removed_dependencies = false;
};

/// `runs` is one job, or the tasks of an array to repeat; not empty. The error is a message.
std::expected<ResubmissionPlan, std::string> plan_resubmission(
    const std::vector<HistoricalRun>& runs);

}  // namespace pbsmem
