// The policy's state machine for one job. Pure.
#pragma once

#include "policy/allowance.hpp"

namespace pbsmem {

/// From SIGTERM to SIGKILL.
constexpr auto kKillDelay = 5s;

enum class MemoryPressure { none, low, critical };

/// `decline_per_second` is the rate at which MemAvailable falls.
MemoryPressure classify_pressure(Bytes total, Bytes available, Bytes decline_per_second);

class EnforcementStateMachine {
 public:
  enum class EnforcementAction { wait, scan_smaps, warn, terminate, kill, kill_again };

  struct UsageObservation {
    Instant now;
    Bytes usage;                             ///< a lower bound on unreclaimable memory
    std::optional<Instant> last_scan_start;  ///< of the last completed smaps scan
    MemoryPressure pressure = MemoryPressure::none;
    bool is_victim = false;  ///< the node is under pressure, and this job has the largest excess
  };

  /// Resumes from the breach in a checkpoint, if any.
  explicit EnforcementStateMachine(const std::optional<PolicyBreach>& breach = {});

  EnforcementAction select_action(const UsageObservation& observation,
                                  const std::optional<Allowance>& allowance, Clock::duration grace);
  /// When select_action() must be called with a new sample.
  Instant get_deadline() const { return deadline_; }
  bool is_confirming_breach() const { return state_ == State::confirming; }
  bool is_terminating_job() const { return state_ >= State::terminated; }
  bool has_skipped_grace() const { return has_skipped_grace_; }

 private:
  enum class State { within_allowance, over_allowance, confirming, terminated, killed };

  State state_ = State::within_allowance;
  bool has_warned_ = false;
  bool has_skipped_grace_ = false;
  Instant state_start_;
  Instant deadline_ = Instant::max();
};

}  // namespace pbsmem
