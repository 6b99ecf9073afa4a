#include "base/time.hpp"

#include <fmt/chrono.h>
#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>

namespace pbsmem {

WallTime get_wall_time() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

Clock::duration get_thread_cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

int get_poll_timeout_ms(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::chrono::milliseconds>(left, 0ms, 24h).count());
}

bool poll_until(std::vector<pollfd>& waits, Deadline deadline) {
  const Instant now = Clock::now();
  const std::chrono::nanoseconds left = std::clamp(deadline, now, now + 1h) - now;
  const timespec timeout{left / 1s, (left % 1s).count()};
  return ppoll(waits.data(), waits.size(), &timeout, nullptr) > 0;
}

std::string format_rfc3339(WallTime time) {
  // "{:%FT%TZ}" takes ten times as long, and a summary formats a million times.
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(time - day);
  std::string text =
      fmt::format(FMT_COMPILE("{:04}-00-00T00:00:00Z"), static_cast<int>(date.year()));
  auto digit = text.end() - std::ssize("00-00T00:00:00");
  for (const std::int64_t field :
       {std::int64_t{static_cast<unsigned>(date.month())},
        std::int64_t{static_cast<unsigned>(date.day())}, clock.hours().count(),
        clock.minutes().count(), clock.seconds().count()}) {
    digit[0] = static_cast<char>('0' + field / 10);
    digit[1] = static_cast<char>('0' + field % 10);
    std::advance(digit, 3);
  }
  return text;
}

std::optional<WallTime> parse_rfc3339(std::string_view text) {
  // strptime and std::chrono::parse are too slow for a million ledger lines.
  constexpr std::string_view kPattern = "0000-00-00T00:00:00Z";
  if (text.size() != kPattern.size()) return std::nullopt;
  bool has_mismatch = false;
#pragma GCC unroll 20
  for (std::size_t index = 0; index < kPattern.size(); ++index) {
    const auto difference = static_cast<unsigned char>(text[index] - kPattern[index]);
    has_mismatch |= difference > (kPattern[index] == '0' ? 9 : 0);
  }
  if (has_mismatch) return std::nullopt;
  const auto get_field = [text](std::size_t offset) {
    return (text[offset] - '0') * 10 + (text[offset + 1] - '0');
  };
  const auto date =
      std::chrono::year(get_field(0) * 100 + get_field(2)) / get_field(5) / get_field(8);
  if (!date.ok() || get_field(11) > 23 || get_field(14) > 59 || get_field(17) > 60) {
    return std::nullopt;
  }
  return std::chrono::sys_days(date) + 1h * get_field(11) + 1min * get_field(14) +
         1s * get_field(17);
}

std::string format_hms(Seconds duration) {
  const auto total = std::llround(duration.count());
  const auto minutes = total / 60 % 60;
  const auto seconds = total % 60;
  // Padding with "{:02}" takes several times as long, and a summary formats a million times.
  std::array<char, 32> text;
  return {text.data(), fmt::format_to(text.data(), FMT_COMPILE("{}{}:{}{}:{}{}"), total / 36000,
                                      total / 3600 % 10, minutes / 10, minutes % 10, seconds / 10,
                                      seconds % 10)};
}

}  // namespace pbsmem
