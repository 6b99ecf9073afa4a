#include "policy/enforcement_state.hpp"

#include <algorithm>

namespace pbsmem {

MemoryPressure classify_pressure(Bytes total, Bytes available, Bytes decline_per_second) {
  const Bytes reserve = std::clamp(total / 20, 64_MiB, 4_GiB);
  // Detection, confirmation and the victim's exit take about 0.5 s.
  const Bytes projected = available - std::clamp(decline_per_second / 2, 0_B, reserve * 2);
  if (projected >= reserve) return MemoryPressure::none;
  return available < reserve / 2 ? MemoryPressure::critical : MemoryPressure::low;
}

EnforcementStateMachine::EnforcementStateMachine(const std::optional<PolicyBreach>& breach)
    : has_warned_(breach.has_value()) {
  if (breach && breach->killed) {
    state_ = State::terminated;
    deadline_ = Instant::min();
  }
}

EnforcementStateMachine::EnforcementAction EnforcementStateMachine::select_action(
    const UsageObservation& observation, const std::optional<Allowance>& allowance,
    Clock::duration grace) {
  // A process in uninterruptible I/O blocks an smaps scan. The lower bound of a second full sample
  // is sufficient evidence then.
  constexpr auto kConfirmationTimeout = 300ms;
  const Instant now = observation.now;
  const auto enter_state = [&](State state, Clock::duration timeout, EnforcementAction action) {
    state_ = state;
    state_start_ = now;
    deadline_ = now + timeout;
    return action;
  };

  if (state_ == State::terminated) {
    const bool is_urgent = observation.pressure == MemoryPressure::critical && now > state_start_;
    return now >= deadline_ || is_urgent ? enter_state(State::killed, 2ms, EnforcementAction::kill)
                                         : EnforcementAction::wait;
  }
  if (state_ == State::killed) {
    // Repeats with backoff, since a job that keeps forking can have a new process each time.
    if (now < deadline_) return EnforcementAction::wait;
    deadline_ = now + std::clamp<Clock::duration>((now - state_start_) / 16, 2ms, 1s);
    return EnforcementAction::kill_again;
  }
  if (!allowance || observation.usage <= allowance->size || (has_warned_ && !allowance->kills)) {
    state_ = State::within_allowance;
    deadline_ = Instant::max();
    return EnforcementAction::wait;
  }
  if (state_ == State::within_allowance)
    enter_state(State::over_allowance, grace, EnforcementAction::wait);
  if (state_ == State::over_allowance) {
    deadline_ = state_start_ + grace;
    if (now < deadline_ && !observation.is_victim) return EnforcementAction::wait;
    has_skipped_grace_ = now < deadline_;
    return enter_state(State::confirming, kConfirmationTimeout, EnforcementAction::scan_smaps);
  }
  if (now < deadline_ && !(observation.last_scan_start >= state_start_))
    return EnforcementAction::wait;
  if (allowance->kills)
    return enter_state(State::terminated, kKillDelay, EnforcementAction::terminate);
  has_warned_ = true;
  state_ = State::within_allowance;
  deadline_ = Instant::max();
  return EnforcementAction::warn;
}

}  // namespace pbsmem
