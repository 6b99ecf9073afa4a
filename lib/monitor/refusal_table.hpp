// One job's refused allocations and what each process did next, in bounded space. Pure.
#pragma once

#include <vector>

#include "kernel/allocation_failure_source.hpp"
#include "model/activity.hpp"
#include "monitor/step_table.hpp"

namespace pbsmem {

struct ProcessStateAtFailure {
  Bytes vmem;
  Bytes data;
  Bytes rss;
  int threads = 0;
  std::optional<Bytes> address_space_limit;
  std::optional<Bytes> data_limit;
  std::optional<Bytes> peak_rss;  ///< absent if the process was refused again after this reading
};

class RefusalTable {
 public:
  static constexpr std::size_t kMaxEntries = 32;

  explicit RefusalTable(const std::vector<AllocationFailure>& resumed = {});

  void add_refusal(const RefusalEvent& refusal, const RunningProcess& process, Seconds at,
                   const std::optional<ProcessStateAtFailure>& state);
  void set_command(pid_t pid, const std::string& command);
  /// `step` has the process's name, peaks, end and status.
  void record_exit(pid_t pid, const JobStep& step);
  void record_cpu_time(pid_t pid, Seconds cpu_time, Seconds at);

  /// The running processes that could stall.
  std::vector<pid_t> list_running_pids() const;
  /// By time.
  std::vector<AllocationFailure> list_failures() const;

 private:
  struct RefusalEntry {
    AllocationFailure failure;
    pid_t pid = 0;  ///< 0 once it has exited
    pid_t parent = 0;
    bool is_arena = false;
    Bytes last_size;
    int shrink_count = 0;
    Seconds cpu_time{};
    std::optional<Bytes> peak_rss;  ///< at the last refusal
  };

  RefusalEntry& find_or_add_entry(const RefusalEvent& refusal, Seconds at);

  std::vector<RefusalEntry> entries_;
};

}  // namespace pbsmem
