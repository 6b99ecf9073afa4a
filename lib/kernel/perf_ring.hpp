// A perf ring buffer that receives the samples of trace events on one CPU or in one thread.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.hpp"

namespace pbsmem {

struct TraceEventSpec {
  std::uint64_t id = 0;
  std::string filter;
  bool samples_stack = false;
};

struct TraceSample {
  pid_t pid = 0;  ///< this and `thread_id` are 0 for a process outside our PID namespace
  pid_t thread_id = 0;
  std::uint16_t event_id = 0;
  pid_t kernel_thread_id = 0;      ///< as a filter's common_pid counts it
  std::uint64_t first_field = 0;   ///< the eight bytes after the common fields
  std::uint64_t second_field = 0;  ///< and the next eight
  bool has_arguments = false;      ///< false for a 32-bit process
  std::uint64_t second_argument = 0;
  std::uint64_t third_argument = 0;
  std::uint64_t fourth_argument = 0;
  std::uint64_t stack_pointer = 0;
  bool is_stack_readable = false;
};

/// `record` is a PERF_RECORD_SAMPLE of an event that PerfRing opened. Pure.
std::optional<TraceSample> decode_trace_sample(std::string_view record);

class PerfRing {
 public:
  /// When full it drops new samples, and wakes poll() at each one.
  static std::optional<PerfRing> open_cpu_ring(int cpu);
  /// Overwrites old samples, and wakes nobody. All of its samples must have one size.
  static std::optional<PerfRing> open_thread_ring(pid_t thread_id);

  /// Replaces the events that write to the ring, without a gap. `filter_suffix` extends each
  /// filter. On failure the old events stay.
  bool attach_events(std::span<const TraceEventSpec> events, const std::string& filter_suffix = {});

  /// Appends the new samples, of a thread's ring only the last few. Returns the number of the
  /// others, or at least 1 if that is unknown.
  std::int64_t read_samples(std::vector<TraceSample>& samples);
  int get_poll_fd() const { return owner_.get(); }

 private:
  struct MappingDeleter {
    std::size_t size;
    void operator()(char* address) const;
  };

  PerfRing() = default;
  static std::optional<PerfRing> open_ring(pid_t thread_id, int cpu, std::size_t page_count);
  void copy_bytes(std::uint64_t offset, std::span<char> output) const;

  pid_t thread_id_ = -1;
  int cpu_ = -1;
  Fd owner_;
  std::unique_ptr<char, MappingDeleter> mapping_{nullptr, {0}};
  std::span<const char> data_;
  std::vector<Fd> events_;
  std::uint64_t tail_ = 0;
};

}  // namespace pbsmem
