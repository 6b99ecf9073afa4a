#include "store/counters.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/text.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

std::string get_counter_key(CounterFamily family, std::string_view label) {
  constexpr std::array kFamilyNames{"verdict", "policy_action", "alert", "worker_restart"};
  return fmt::format("{}.{}", kFamilyNames.at(std::to_underlying(family)), label);
}

EventCounters read_counters(const std::filesystem::path& state_directory) {
  EventCounters counters;
  if (!path_exists(state_directory / "counters")) return counters;
  const std::string text = read_file(state_directory / "counters", 1_MiB);
  for (std::string_view line : split_string(text, '\n')) {
    const std::string_view key = consume_token(line, ' ');
    if (const auto count = parse_number<std::int64_t>(line)) counters.emplace(key, *count);
  }
  return counters;
}

void increment_counter(const std::filesystem::path& state_directory, CounterFamily family,
                       std::string_view label, Deadline deadline) {
  const auto lock_path = state_directory / "counters.lock";
  const Fd lock = open_file(lock_path, O_RDWR | O_CREAT);
  acquire_file_lock(lock, lock_path, deadline);
  EventCounters counters = read_counters(state_directory);
  ++counters[get_counter_key(family, label)];
  std::string text;
  for (const auto& [key, count] : counters) text += fmt::format("{} {}\n", key, count);
  replace_file(state_directory / "counters", text);
}

}  // namespace pbsmem
