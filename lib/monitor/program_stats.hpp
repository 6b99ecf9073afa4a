// A job's processes by name, in bounded space. Pure.
#pragma once

#include <map>
#include <vector>

#include "kernel/proc_parse.hpp"
#include "model/measurement.hpp"

namespace pbsmem {

class ProgramStatsTable {
 public:
  static constexpr std::size_t kMaxNameCount = 64;

  explicit ProgramStatsTable(const std::vector<ProgramStats>& resumed = {});

  void record_sizes(const ProcessName& name, Bytes rss, Bytes vmem, std::optional<Bytes> data);
  /// A process is counted under its last name, which is the last program that it executed.
  void increment_process_count(const ProcessName& name, std::optional<int> wait_status);
  /// Reverts the count of a process that was still running when the checkpoint was written.
  void decrement_process_count(const ProcessName& name);

  /// Largest first.
  std::vector<ProgramStats> list_programs() const;

 private:
  std::map<ProcessName, ProgramStats> programs_;
};

}  // namespace pbsmem
