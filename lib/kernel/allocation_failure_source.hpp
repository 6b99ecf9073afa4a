// The kernel's node-wide reports of refused allocations, and of the faults that crash a process.
#pragma once

#include <expected>
#include <map>
#include <memory>

#include "base/time.hpp"
#include "kernel/perf_ring.hpp"
#include "kernel/tracefs.hpp"

namespace pbsmem {

enum class TraceMechanism {
  kretprobe,    ///< on may_expand_vm
  tracepoints,  ///< on the exits of mmap, mremap, mprotect and execve; they slow every call
};

enum class MappingKind { memory, reservation, thread_stack, malloc_arena };

struct RefusalEvent {
  pid_t pid = 0;
  std::optional<Bytes> size;
  MappingKind kind = MappingKind::memory;
  std::int64_t count = 1;
  bool is_flood = false;  ///< from a thread that is refused constantly
};

struct TraceBatch {
  std::vector<RefusalEvent> refusals;
  std::vector<pid_t> stack_overflows;
  std::vector<pid_t> bus_errors;
  bool lost = false;  ///< the kernel dropped some events
};

/// Absent for a mapping whose failure does not depend on a memory limit. Pure.
std::optional<MappingKind> classify_mapping(Bytes size, std::uint64_t protection,
                                            std::uint64_t flags);

/// Removes the kretprobe of a source whose process was killed. One that is in use stays.
void remove_unused_probe();

/// Not thread-safe. The destructor waits for the kernel's RCU grace periods.
class AllocationFailureSource {
 public:
  /// Succeeds only if a trial child's refusals are reported. The error names what is missing.
  static std::expected<std::unique_ptr<AllocationFailureSource>, std::string> open_source();
  AllocationFailureSource(const AllocationFailureSource&) = delete;
  AllocationFailureSource& operator=(const AllocationFailureSource&) = delete;
  ~AllocationFailureSource();

  TraceMechanism get_mechanism() const { return mechanism_; }
  /// Readable at each event, except for those of isolated threads.
  std::vector<pollfd> list_poll_fds() const;
  /// Never waits.
  TraceBatch drain_events(Instant now);

  /// Moves each thread that floods the shared rings to a ring of its own, and back once it has
  /// stopped. Returns whether any thread is isolated.
  bool isolate_high_rate_threads(Instant now);

 private:
  enum class CallSite { mmap, mremap, mprotect, mprotect_recheck, execve, ignored };
  struct ThreadRate {
    pid_t thread_id = 0;
    int count = 0;
  };
  struct IsolatedThread {
    PerfRing ring;
    Instant last_event_time;
  };

  explicit AllocationFailureSource(Tracefs tracefs) : tracefs_(std::move(tracefs)) {}
  bool start_mechanism(TraceMechanism mechanism);
  bool detect_call_sites();
  std::uint64_t get_site_key(const TraceSample& sample) const;
  void decode_samples(std::span<const TraceSample> samples, TraceBatch& batch) const;

  Tracefs tracefs_;
  TraceMechanism mechanism_ = TraceMechanism::kretprobe;
  std::vector<TraceEventSpec> refusal_events_;
  std::vector<TraceEventSpec> all_events_;
  std::optional<std::uint64_t> signal_event_id_;
  std::map<std::uint64_t, CallSite> call_sites_;
  std::vector<PerfRing> cpu_rings_;
  std::map<pid_t, ThreadRate> thread_rates_;  ///< by kernel thread id, as is the next
  std::map<pid_t, IsolatedThread> isolated_threads_;
  Instant rate_window_start_;
};

}  // namespace pbsmem
