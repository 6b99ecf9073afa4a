// The text of `pbsmem top`, of alerts, and of a running job's report. All is printable ASCII.
#pragma once

#include <limits>
#include <string>

#include "model/job_status.hpp"
#include "model/record.hpp"

namespace pbsmem {

struct WindowSize {
  std::size_t column_count = std::numeric_limits<std::size_t>::max();
  std::size_t row_count = std::numeric_limits<std::size_t>::max();
};

/// A line for each node, above its jobs, nearest to a limit first. To fit `window` it omits
/// columns, and then rows. `errors` come first.
std::string render_status_table(std::vector<NodeStatus> nodes,
                                const std::vector<std::string>& errors, WindowSize window);

/// One line, without a newline.
std::string format_limit_alert(const JobStatus& job, const LimitStatus& limit);

/// Diagnoses the record of a job that has not ended. It gets the note "running", and no advice to
/// request less.
void explain_running_job(Record& record);

}  // namespace pbsmem
