#include <algorithm>

#include "admin/doctor.hpp"
#include "kernel/allocation_failure_source.hpp"

namespace pbsmem {

DoctorFindings check_tracing(const std::vector<Config>& configs, bool has_process_events) {
  if (std::ranges::none_of(configs, &Config::trace_allocations)) {
    return {make_success_finding("refused allocations are not traced (trace_allocations = no)")};
  }
  const auto source = has_process_events
                          ? AllocationFailureSource::open_source()
                          : std::unexpected("the kernel's process events are missing");
  if (!source) {
    return {make_warning(
        "refused allocations cannot be traced, so verdicts rest on the job's output: " +
            source.error(),
        has_process_events ? "mount tracefs or debugfs on the node, or set trace_allocations = no"
                           : "fix the kernel warning above, or set trace_allocations = no")};
  }
  return {make_success_finding(
      (*source)->get_mechanism() == TraceMechanism::kretprobe
          ? "refused allocations are traced by a kretprobe on may_expand_vm"
          : "refused allocations are traced by system call tracepoints, which add about 100 ns to "
            "each system call while a job has a limit")};
}

}  // namespace pbsmem
