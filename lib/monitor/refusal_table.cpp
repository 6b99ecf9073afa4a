#include "monitor/refusal_table.hpp"

#include <algorithm>
#include <ranges>

namespace pbsmem {
namespace {

/// glibc repeats a refused mmap with padding, rounded up to 1 MiB.
constexpr Bytes kMallocPadding = 2_MiB;
constexpr Seconds kMaxBurstGap = 500ms;
constexpr int kMinProbeShrinkCount = 3;
/// A runtime's timer threads use less than this between two checks.
constexpr Seconds kIdleCpuTime = 20ms;

bool is_padded_retry(Bytes size, Bytes first_size) {
  return size >= first_size && size <= first_size + kMallocPadding;
}

}  // namespace

RefusalTable::RefusalTable(const std::vector<AllocationFailure>& resumed) {
  for (const AllocationFailure& failure : resumed) {
    entries_.push_back({failure});
    entries_.back().failure.idle_since.reset();  // its process is no longer followed
  }
}

RefusalTable::RefusalEntry& RefusalTable::find_or_add_entry(const RefusalEvent& refusal,
                                                            Seconds at) {
  const bool is_arena = refusal.kind == MappingKind::malloc_arena;
  for (RefusalEntry& entry : entries_ | std::views::reverse) {
    if (entry.pid != refusal.pid || entry.is_arena != is_arena) continue;
    const AllocationFailure& failure = entry.failure;
    const bool is_retry =
        refusal.size && failure.size && is_padded_retry(*refusal.size, *failure.size);
    if (is_arena || is_retry || at - failure.last_at <= kMaxBurstGap) return entry;
    break;
  }
  if (entries_.size() >= kMaxEntries) {
    entries_.erase(std::ranges::min_element(entries_, {}, [at](const RefusalEntry& entry) {
      const RefusalOutcome outcome = classify_refusal(entry.failure, at);
      return std::tuple(outcome, entry.pid != 0, entry.failure.size);
    }));
  }
  return entries_.emplace_back(RefusalEntry{
      .failure = {.at = at, .is_probe = is_arena}, .pid = refusal.pid, .is_arena = is_arena});
}

void RefusalTable::add_refusal(const RefusalEvent& refusal, const RunningProcess& process,
                               Seconds at, const std::optional<ProcessStateAtFailure>& state) {
  RefusalEntry& entry = find_or_add_entry(refusal, at);
  AllocationFailure& failure = entry.failure;
  entry.parent = process.parent;
  failure.is_worker = process.is_worker;
  failure.program = process.step.program;
  failure.command = process.step.command.empty() ? failure.program : process.step.command;
  failure.last_at = at;
  failure.idle_since.reset();
  entry.peak_rss = state ? state->peak_rss : std::nullopt;
  // The record's reader accepts counts up to 2^40.
  failure.count = std::min(failure.count + refusal.count, std::int64_t{1} << 40);
  // A later reading is lower if the process has begun to free its memory.
  if (state && state->vmem >= failure.vmem) {
    failure.vmem = state->vmem;
    failure.data = state->data;
    failure.rss = state->rss;
    failure.threads = state->threads;
    failure.address_space_limit = state->address_space_limit;
    failure.data_limit = state->data_limit;
  }
  if (!refusal.size) return;
  const Bytes size = *refusal.size;
  const Bytes previous_size = std::exchange(entry.last_size, size);
  if (!entry.is_arena) {
    const bool has_grown = size > previous_size + kMallocPadding;
    if (size + kMallocPadding < previous_size) ++entry.shrink_count;
    if (has_grown) entry.shrink_count = 0;
    failure.is_probe = entry.shrink_count >= kMinProbeShrinkCount;
  }
  if (failure.size && size <= *failure.size + kMallocPadding) return;
  failure.size = size;
  failure.is_thread_stack = refusal.kind == MappingKind::thread_stack;
  failure.is_reservation = refusal.kind == MappingKind::reservation || entry.is_arena;
}

void RefusalTable::set_command(pid_t pid, const std::string& command) {
  for (RefusalEntry& entry : entries_) {
    if (entry.pid == pid) entry.failure.command = command;
  }
}

void RefusalTable::record_exit(pid_t pid, const JobStep& step) {
  for (RefusalEntry& entry : entries_) {
    AllocationFailure& failure = entry.failure;
    if (entry.parent == pid) {
      const bool has_failed = step.exit_status.value_or(0) != 0 || is_crash_signal(step.signal);
      if (failure.is_worker && has_failed) failure.parent_failed_at = step.end;
      entry.parent = 0;
    }
    if (entry.pid != pid) continue;
    entry.pid = 0;
    failure.end = step.end;
    failure.exit_status = step.exit_status;
    failure.signal = step.signal;
    if (!failure.vmem) failure.vmem = step.peak_vmem;
    if (entry.peak_rss && step.peak_rss) {
      failure.rss_growth = std::max(0_B, *step.peak_rss - *entry.peak_rss);
    }
  }
}

void RefusalTable::record_cpu_time(pid_t pid, Seconds cpu_time, Seconds at) {
  for (RefusalEntry& entry : entries_) {
    if (entry.pid != pid) continue;
    auto& idle_since = entry.failure.idle_since;
    if (cpu_time - std::exchange(entry.cpu_time, cpu_time) > kIdleCpuTime || !idle_since) {
      idle_since = at;
    }
  }
}

std::vector<pid_t> RefusalTable::list_running_pids() const {
  std::vector<pid_t> pids;
  for (const RefusalEntry& entry : entries_) {
    if (entry.pid != 0 && !entry.failure.is_probe) pids.push_back(entry.pid);
  }
  return pids;
}

std::vector<AllocationFailure> RefusalTable::list_failures() const {
  return entries_ | std::views::transform(&RefusalEntry::failure) | std::ranges::to<std::vector>();
}

}  // namespace pbsmem
