#include "model/activity.hpp"

#include <algorithm>
#include <array>
#include <csignal>

namespace pbsmem {
namespace {

/// A program that aborts after a refusal prints its error and exits within this time, plus the
/// time to free its memory.
constexpr Seconds kMaxExitDelay = 2s;
constexpr Seconds kExitDelayPerGib = 1s;
/// A crash handler or a core dump takes longer.
constexpr double kCrashDelayFactor = 5;
constexpr std::int64_t kMinStallRetries = 20;
constexpr Seconds kMinIdleDuration = 5min;

bool is_expected_refusal(const AllocationFailure& failure) {
  // sort halves its buffer until it fits, which may take a single retry.
  return failure.is_probe || failure.program == "sort";
}

}  // namespace

bool is_crash_signal(std::optional<int> signal) {
  constexpr std::array kCrashSignals{SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
  return signal && std::ranges::contains(kCrashSignals, *signal);
}

bool is_wrapper_program(std::string_view program) {
  constexpr auto kWrappers =
      std::to_array<std::string_view>({"bash", "sh", "dash", "zsh", "ksh", "tcsh", "csh", "sleep",
                                       "time", "timeout", "env", "orted", "prted"});
  return std::ranges::contains(kWrappers, program) || program.ends_with(".SC");
}

bool has_process_failed(const AllocationFailure& failure) {
  return failure.signal || failure.exit_status.value_or(0) != 0;
}

RefusalOutcome classify_refusal(const AllocationFailure& failure, Seconds elapsed) {
  if (is_expected_refusal(failure)) return RefusalOutcome::routine;
  const Seconds max_delay = kMaxExitDelay + kExitDelayPerGib * (failure.rss.value_or(0_B) / 1_GiB);
  const Seconds end = failure.end.value_or(elapsed);
  const Seconds delay = end - failure.last_at;
  const bool has_crashed = is_crash_signal(failure.signal);
  const bool was_stopped = !failure.end || (failure.signal && !has_crashed);
  const bool kept_retrying = failure.count >= kMinStallRetries &&
                             failure.last_at - failure.at >= kMinRetryDuration &&
                             delay <= max_delay;
  const bool never_ran_again = failure.idle_since &&
                               *failure.idle_since - failure.last_at <= max_delay &&
                               delay >= kMinIdleDuration;
  if (was_stopped && (kept_retrying || never_ran_again)) return RefusalOutcome::stalled;
  // A pool ends its idle workers with a signal, whatever they did. SIGPIPE comes from a reader.
  const bool has_failed = has_process_failed(failure) && !(failure.is_worker && was_stopped) &&
                          failure.signal != SIGPIPE;
  if (has_failed && delay <= max_delay * (has_crashed ? kCrashDelayFactor : 1)) {
    return RefusalOutcome::failed;
  }
  if (failure.parent_failed_at && *failure.parent_failed_at - failure.last_at <= max_delay) {
    return RefusalOutcome::failed;
  }
  // Runtimes try for a large reservation and fall back on a smaller one.
  return failure.is_reservation ? RefusalOutcome::routine : RefusalOutcome::survived;
}

}  // namespace pbsmem
