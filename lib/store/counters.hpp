// Event counts in STATE_DIR/counters, which outlive the sampler. Only root can use them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace pbsmem {

enum class CounterFamily { verdict, policy_action, alert, worker_restart };

/// By get_counter_key().
using EventCounters = std::map<std::string, std::int64_t, std::less<>>;

/// `label` has no whitespace.
std::string get_counter_key(CounterFamily family, std::string_view label);

/// Throws Error, at the latest once `deadline` has passed while it waits for the lock.
void increment_counter(const std::filesystem::path& state_directory, CounterFamily family,
                       std::string_view label, Deadline deadline);

/// Empty if there is no file yet. Throws Error.
EventCounters read_counters(const std::filesystem::path& state_directory);

}  // namespace pbsmem
