// Clocks, deadlines and time formats.
#pragma once

#include <poll.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pbsmem {

using namespace std::chrono_literals;

using Seconds = std::chrono::duration<double>;
using WallTime = std::chrono::sys_seconds;

/// Every duration is measured on this clock, which never steps.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Deadline = Instant;

WallTime get_wall_time();

/// CPU time that the calling thread has used.
Clock::duration get_thread_cpu_time();

/// For poll(): rounded up, and 0 once the deadline has passed.
int get_poll_timeout_ms(Deadline deadline);

/// poll(), to the microsecond. False if nothing happened by the deadline.
bool poll_until(std::vector<pollfd>& waits, Deadline deadline);

/// "2027-01-04T18:44:25Z".
std::string format_rfc3339(WallTime time);
/// Reads exactly that form.
std::optional<WallTime> parse_rfc3339(std::string_view text);

/// "00:41:10"; the hours can exceed 24.
std::string format_hms(Seconds duration);

}  // namespace pbsmem
