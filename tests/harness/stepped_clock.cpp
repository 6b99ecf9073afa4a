// Preloaded on a stand-in node: offsets CLOCK_REALTIME by the seconds in /etc/clock-step.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* now) {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, now));
  if (result != 0 || (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE)) return result;
  if (const int file = open("/etc/clock-step", O_RDONLY | O_CLOEXEC); file >= 0) {
    std::array<char, 32> text{};
    if (read(file, text.data(), text.size() - 1) > 0)
      now->tv_sec += std::strtol(text.data(), nullptr, 10);
    close(file);
  }
  return 0;
}

extern "C" time_t time(time_t* result) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  if (result != nullptr) *result = now.tv_sec;
  return now.tv_sec;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
