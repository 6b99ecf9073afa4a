// Typed readers of /proc. Each returns nullopt for a process that has exited or is inaccessible.
#pragma once

#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "base/time.hpp"
#include "kernel/features.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {

Bytes get_page_size();

/// The current time in the unit of ProcessId::started.
std::uint64_t get_ticks_since_boot();

/// Safe to share between threads.
class ProcFs {
 public:
  /// Under any other root the processes are only files, and no system call names their pids.
  explicit ProcFs(std::filesystem::path root = "/proc",
                  KernelFeatures features = KernelFeatures::detect_features());

  bool is_live() const { return is_live_; }
  const KernelFeatures& get_features() const { return features_; }
  std::filesystem::path get_path(std::string_view name) const { return root_ / name; }
  std::filesystem::path get_path(pid_t pid, std::string_view name) const;

  std::optional<MemInfo> read_meminfo() const;
  /// The node's Shmem, which is cheaper than read_meminfo().
  Bytes read_shared_size() const;
  /// The most recently allocated pid.
  std::optional<pid_t> read_last_pid() const;
  std::vector<pid_t> list_pids() const;
  /// True of a zombie too.
  bool has_process(pid_t pid) const;

  std::optional<ProcStat> read_stat(pid_t pid) const;
  std::optional<ProcStatus> read_status(pid_t pid) const;
  std::optional<ProcLimits> read_limits(pid_t pid) const;
  /// The bytes that the process and its reaped children wrote, less those that are bound for a
  /// disk. The rest went to tmpfs, pipes, sockets, devices, or pages that were dirty already.
  std::optional<Bytes> read_written_to_memory(pid_t pid) const;
  /// A running thread of a process whose main thread has exited.
  std::optional<pid_t> find_live_thread(pid_t pid) const;
  /// Whether the thread is blocked in wait4, or in sigsuspend as tcsh and zsh wait.
  bool is_waiting_for_child(pid_t pid) const;
  /// Whether the two have one address space, as a vfork child and its parent do.
  bool has_same_address_space(pid_t first, pid_t second) const;

  /// These take the process's memory lock, and can block indefinitely.
  std::optional<SmapsTotals> read_smaps(pid_t pid) const;
  std::optional<std::string> read_environment_variable(pid_t pid, std::string_view name) const;

 private:
  friend class ProcessFiles;
  Fd open_process_file(pid_t pid, const char* name) const;

  std::filesystem::path root_;
  bool is_live_;
  KernelFeatures features_;
  Fd directory_;
  Fd loadavg_;
  Fd meminfo_;
  /// The number of further processes whose descriptors can be cached.
  mutable std::atomic<std::int64_t> free_fd_cache_slots_;
};

/// The files of one process that are read at every sample. Within RLIMIT_NOFILE they stay
/// open, which is faster and binds them to the process rather than to its pid.
class ProcessFiles {
 public:
  ProcessFiles(const ProcFs& proc, pid_t pid);
  ProcessFiles(const ProcessFiles&) = delete;
  ProcessFiles& operator=(const ProcessFiles&) = delete;
  ~ProcessFiles();

  /// Costs a tenth of a file read. If it is unchanged, the process has not run.
  std::optional<Clock::duration> read_cpu_time() const;
  std::optional<ProcStat> read_stat();
  std::optional<ProcStatm> read_statm();
  std::optional<ProcStatus> read_status();

  /// Reads sizes through another thread from now on. False if none is left.
  bool switch_to_live_thread();
  /// The thread whose files give the sizes.
  pid_t get_thread_id() const { return thread_; }

 private:
  template <class Parse>
  auto read_cached_file(Fd& file, pid_t pid, const char* name, Parse parse);

  const ProcFs& proc_;
  pid_t pid_;
  pid_t thread_;
  std::optional<std::uint64_t> started_;
  bool caches_fds_;
  Fd stat_;
  Fd statm_;
  Fd status_;
};

}  // namespace pbsmem
