// Which of the kernel's sources work here. Everything has a fallback that works on Linux 3.10.
#pragma once

#include <string_view>

#include "base/bytes.hpp"

namespace pbsmem {

struct KernelFeatures {
  bool smaps_rollup = false;  ///< with Pss_Anon (5.3); otherwise smaps is summed
  bool rss_anon = false;      ///< status splits RSS by kind (4.5); otherwise statm and smaps do
  bool pidfd = false;         ///< 5.3; otherwise a pid is checked just before it is signalled
  bool kcmp = false;          ///< otherwise a vfork child is known by having its parent's sizes
  bool transparent_huge_pages = false;  ///< one page fault can map a whole huge page
  /// The most by which VmHWM and exit records can understate one process's RSS (Linux 6.2).
  Bytes high_water_error;
  /// The same for statm and VmRSS; zero where the kernel sums the per-CPU counters for them.
  Bytes rss_error;

  static KernelFeatures detect_features();
};

/// The error bound of a per-CPU RSS counter: one batch for each CPU. `release` is as from uname.
Bytes compute_rss_counter_error(std::string_view release, int cpu_count, Bytes page_size);

}  // namespace pbsmem
