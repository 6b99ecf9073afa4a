#include "monitor/program_stats.hpp"

#include <sys/wait.h>

#include <algorithm>

namespace pbsmem {

ProgramStatsTable::ProgramStatsTable(const std::vector<ProgramStats>& resumed) {
  for (const ProgramStats& program : resumed) programs_[ProcessName(program.name)] = program;
}

void ProgramStatsTable::record_sizes(const ProcessName& name, Bytes rss, Bytes vmem,
                                     std::optional<Bytes> data) {
  ProgramStats& program = programs_[name];
  if (program.name.empty()) program.name = name.get_text();
  program.largest_rss = std::max(program.largest_rss, rss);
  program.largest_vmem = std::max(program.largest_vmem, vmem);
  program.largest_data = std::max(program.largest_data, data);
  if (programs_.size() <= kMaxNameCount) return;
  // Evicts by both sizes, since a limit applies to the virtual size.
  programs_.erase(std::ranges::min_element(programs_, {}, [](const auto& entry) {
    return entry.second.largest_rss + entry.second.largest_vmem;
  }));
}

void ProgramStatsTable::increment_process_count(const ProcessName& name,
                                                std::optional<int> wait_status) {
  const auto found = programs_.find(name);
  if (found == programs_.end()) return;
  ProgramStats& program = found->second;
  ++program.processes;
  if (wait_status.value_or(0) == 0) return;
  ++program.failed;
  if (WIFSIGNALED(*wait_status)) program.signal = WTERMSIG(*wait_status);
}

void ProgramStatsTable::decrement_process_count(const ProcessName& name) {
  if (const auto found = programs_.find(name); found != programs_.end()) --found->second.processes;
}

std::vector<ProgramStats> ProgramStatsTable::list_programs() const {
  std::vector<ProgramStats> programs;
  for (const auto& [name, program] : programs_) {
    programs.push_back(program);
    programs.back().processes = std::max<std::int64_t>(program.processes, 1);
  }
  std::ranges::stable_sort(programs, std::greater{}, &ProgramStats::largest_rss);
  return programs;
}

}  // namespace pbsmem
