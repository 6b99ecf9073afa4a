// The full-screen terminal of `pbsmem top`.
#pragma once

#include <functional>

#include "cli/live_query.hpp"

namespace pbsmem::cli {

/// Redraws the status from `fetch_status` every `interval` and after each resize, until the user
/// presses q or a signal ends it. Restores the terminal on return, and while it is suspended.
void run_status_screen(const std::function<ClusterStatus()>& fetch_status,
                       Clock::duration interval);

}  // namespace pbsmem::cli
