#include "monitor/write_tracker.hpp"

#include <utility>

namespace pbsmem {
namespace {

/// The most that a process can write to tmpfs per second of CPU time.
constexpr Bytes kMaxWriteRate = 4_GiB;

}  // namespace

Bytes WriteTracker::advance_counter(pid_t pid, std::optional<Bytes> written) {
  Bytes& counted = accounts_[pid].counted;
  const Bytes increase = get_memory_increase(counted, written.value_or(0_B));
  counted += increase;
  return increase;
}

Bytes WriteTracker::finish_interval(const ProcessSet& processes, Bytes min_size) {
  Bytes total;
  for (const auto& [fork, record] : processes.get_short_lived_processes()) {
    total += record.written_to_memory;
    accounts_[fork.sampled_ancestor].counted += record.written_to_memory;
  }
  // Without exit records, a process's last writes appear only in its parent's counter. The value
  // is whether a child of that parent has exited.
  std::map<pid_t, bool> external_parents;
  // The child may have been a zombie at the previous call.
  for (const pid_t pid : std::exchange(parents_of_exited_, {})) external_parents[pid] = true;
  for (const auto& [pid, entry] : processes.get_entries()) {
    const pid_t parent = entry.process.get_stat().parent;
    if (!has_exit_records_ && processes.find_entry(parent) == nullptr) {
      const bool is_exit_measurable = entry.process.has_exited() && accounts_.contains(parent);
      external_parents[parent] |= is_exit_measurable;
      if (is_exit_measurable) parents_of_exited_.push_back(parent);
    }
    if (!entry.process.has_exited()) continue;
    if (entry.was_present && entry.exit_record) {
      total += advance_counter(pid, entry.exit_record->written_to_memory);
    }
    if (const auto account = accounts_.extract(pid)) {
      accounts_[parent].counted += account.mapped().counted;
    }
  }
  for (const auto& [pid, entry] : processes.get_entries()) {
    if (!entry.is_present()) continue;
    const Clock::duration cpu_time = entry.process.get_cpu_time();
    Clock::duration& cpu_time_at_read = accounts_[pid].cpu_time_at_read;
    const bool has_unrecorded_child =
        !has_exit_records_ && entry.process.get_delta().reaped_faults > 0;
    if (has_unrecorded_child || cpu_time - cpu_time_at_read > 1s * (min_size / kMaxWriteRate)) {
      cpu_time_at_read = cpu_time;
      total += advance_counter(pid, proc_.read_written_to_memory(pid));
    }
  }
  for (const auto& [pid, has_reaped] : external_parents) {
    const Bytes increase = advance_counter(pid, proc_.read_written_to_memory(pid));
    if (has_reaped) total += increase;
  }
  std::erase_if(accounts_, [&](const auto& account) {
    return processes.find_entry(account.first) == nullptr &&
           !external_parents.contains(account.first);
  });
  return total;
}

}  // namespace pbsmem
