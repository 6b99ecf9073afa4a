// One process of a job. Each sample reads only the /proc files that its activity requires.
#pragma once

#include "kernel/events.hpp"
#include "kernel/procfs.hpp"
#include "monitor/memory_usage.hpp"

namespace pbsmem {

/// What a process did since the previous sample.
struct ProcessDelta {
  bool was_read = false;  ///< otherwise it did not change
  bool has_execed = false;
  Bytes unexplained;             ///< a page for each fault that its growth does not explain
  Bytes max_transient;           ///< the most that those faults can have mapped, with huge pages
  Bytes new_peak;                ///< its high-water mark, if that rose above both samples
  bool is_peak_current = false;  ///< the high-water mark was read in this sample
  Bytes unmapped;
  std::int64_t reaped_faults = 0;
};

enum class ProcReadLevel {
  sizes,
  faults,  ///< also its and its children's fault counts, whenever it has run
  full,    ///< every file, even if it has not run: reclaim and swapping change it too
};

/// The size of a spike that a read may overlook.
struct SpikeTolerance {
  Bytes for_job;
  Bytes per_process;
};

class TrackedProcess {
 public:
  TrackedProcess(const ProcFs& proc, pid_t pid);

  void read_changes(ProcReadLevel depth, SpikeTolerance tolerance = {});
  /// Takes the exit record as the last reading.
  void apply_exit_record(const ExitEvent& record);
  /// Before Linux 4.5 only smaps distinguishes shared memory from mapped files.
  void set_shared_size(Bytes shared);

  /// Whether its only thread is blocked until a child exits. Reads a file once after each run.
  bool is_waiting_for_child();

  bool has_exited() const { return has_exited_; }
  const ProcessDelta& get_delta() const { return delta_; }
  const ProcStat& get_stat() const { return stat_; }
  const MemoryUsage& get_usage() const { return usage_; }
  const ProcStatm& get_sizes() const { return sizes_; }
  pid_t get_thread_id() const { return files_.get_thread_id(); }
  Clock::duration get_cpu_time() const { return cpu_time_; }
  uid_t get_uid() const { return status_.uid; }
  Bytes get_page_tables() const { return status_.page_tables; }
  Bytes get_peak_rss() const { return peak_rss_; }
  Bytes get_peak_vmem() const { return peak_vmem_; }
  /// The most by which per-CPU counters can understate its RSS.
  Bytes get_rss_error() const;

 private:
  bool read_sizes();
  bool read_stat();
  bool read_status();
  void update_peaks(Bytes peak_rss, Bytes peak_vmem);
  void update_usage();

  const ProcFs& proc_;
  ProcessFiles files_;
  const KernelFeatures& features_;
  ProcessDelta delta_;
  ProcStat stat_;
  ProcStatm sizes_;
  ProcStatus status_;
  MemoryUsage usage_;
  MemoryUsage usage_at_stat_;
  Bytes peak_rss_;
  Bytes peak_vmem_;
  Clock::duration cpu_time_{};
  int samples_until_refresh_ = 0;
  std::optional<bool> is_waiting_for_child_;
  bool is_changing_ = true;
  bool has_exited_ = false;
};

}  // namespace pbsmem
