#include "kernel/features.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/file.hpp"
#include "base/text.hpp"
#include "kernel/procfs.hpp"
#include "kernel/syscalls.hpp"

namespace pbsmem {
namespace {

std::string read_kernel_file(const char* path) { return try_read_file(path, 1_MiB).value_or(""); }

/// The major and minor version of a release such as "6.12.43-amd64".
std::pair<int, int> parse_kernel_version(std::string_view release) {
  const int major_version = parse_number<int>(consume_token(release, '.')).value_or(0);
  const std::string_view minor_digits = release.substr(0, release.find_first_not_of("0123456789"));
  return {major_version, parse_number<int>(minor_digits).value_or(0)};
}

}  // namespace

Bytes compute_rss_counter_error(std::string_view release, int cpu_count, Bytes page_size) {
  if (parse_kernel_version(release) < std::pair(6, 2)) return 0_B;
  return page_size * std::max(32, 2 * cpu_count) * cpu_count;
}

KernelFeatures KernelFeatures::detect_features() {
  utsname system{};
  uname(&system);
  const Bytes counter_error = compute_rss_counter_error(
      system.release, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), get_page_size());
  // Commit 82241a83cd15 made statm and VmRSS exact.
  const bool has_exact_rss = parse_kernel_version(system.release) >= std::pair(6, 16);
  const std::string huge_page_mode =
      read_kernel_file("/sys/kernel/mm/transparent_hugepage/enabled");
  return {.smaps_rollup = read_kernel_file("/proc/self/smaps_rollup").contains("\nPss_Anon:"),
          .rss_anon = read_kernel_file("/proc/self/status").contains("\nRssAnon:"),
          .pidfd = static_cast<bool>(open_pidfd(getpid())),
          .kcmp = compare_address_spaces(getpid(), getpid()) == 0,
          .transparent_huge_pages = !huge_page_mode.empty() && !huge_page_mode.contains("[never]"),
          .high_water_error = counter_error,
          .rss_error = has_exact_rss ? 0_B : counter_error};
}

}  // namespace pbsmem
