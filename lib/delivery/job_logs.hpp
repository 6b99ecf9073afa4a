// A job's stdout and stderr files. They are opened by path only as the job's user.
#pragma once

#include "delivery/log_scan.hpp"
#include "delivery/user_task.hpp"
#include "model/checkpoint.hpp"
#include "scheduler/hook_call.hpp"

namespace pbsmem {

/// Whether the first or last 4 KiB that this run wrote to `log` are not text.
bool has_binary_content(const OutputFile& log);

class JobLogs {
 public:
  /// `call` is the epilogue's, if the caller is one. `user_tasks` must outlive this.
  JobLogs(const UserTaskRunner& user_tasks, const Checkpoint& checkpoint,
          const std::optional<HookCall>& call);

  /// Sets the log matches of `node`, from the logs and `other_outputs`, and detects binary logs.
  void scan_logs(NodeReport& node, std::vector<OutputFile> other_outputs, ScanExtent extent,
                 Deadline deadline);

  /// Whether the report is enabled but has no log: the job is interactive, or its logs are binary.
  bool needs_report_file() const;
  /// Never appends to a log that scan_logs() found to be binary.
  void append_report(const std::string& report, Deadline deadline) const;
  /// Writes "pbsmem: `text`" to the job's stderr or terminal, unless that is a binary file.
  void append_notice(std::string_view text, Deadline deadline) const;

 private:
  struct LogStream {
    int fd = -1;
    OutputFile file;
    bool is_binary = false;
  };

  const LogStream* select_report_stream() const;
  void append_text(const OutputFile& log, const std::string& text, Deadline deadline) const;

  const UserTaskRunner& user_tasks_;
  bool has_log_descriptors_;  ///< descriptors 1 and 2 are the job's logs
  LogStream stdout_;
  LogStream stderr_;
};

}  // namespace pbsmem
