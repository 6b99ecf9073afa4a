#include "prologue/starter.hpp"

#include <sys/resource.h>

#include "kernel/control.hpp"
#include "scheduler/limits.hpp"

namespace pbsmem {

void find_starter(Checkpoint& checkpoint, const ProcFs& proc, std::optional<pid_t> candidate) {
  const auto mom = proc.read_stat(read_mom_pid(checkpoint.job.mom_priv).value_or(0));
  if (!mom) return;
  checkpoint.mom = mom->id.pid;
  checkpoint.mom_stack = mom->stack_start;
  const auto stat =
      checkpoint.job.role == NodeRole::first ? proc.read_stat(candidate.value_or(0)) : std::nullopt;
  // The MOM leads a session too, and its other children do not.
  if (stat && stat->session == stat->id.pid && stat->parent == checkpoint.mom &&
      stat->never_execed) {
    checkpoint.starter = stat->id;
  }
}

void set_starter_limit(Checkpoint& checkpoint, const ProcFs& proc, const Config& config) {
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  const Bytes stack_size(static_cast<std::int64_t>(stack.rlim_cur));
  const LimitPlan plan =
      plan_limits(checkpoint.job, read_mom_config(checkpoint.job.mom_priv), stack_size);
  checkpoint.address_space_limit = config.apply_pvmem ? plan.address_space_limit : std::nullopt;
  checkpoint.planned_limits = plan.get_effective_limits(config.apply_pvmem);
  const auto& scheduler_limit = plan.scheduler_address_space;
  if (!checkpoint.address_space_limit || !checkpoint.starter ||
      (scheduler_limit && scheduler_limit->size == checkpoint.address_space_limit))
    return;

  checkpoint.shell_needs_limit = true;
  if (scheduler_limit || !is_process_present(proc, *checkpoint.starter)) return;
  // A MOM that cannot raise a hard limit to its own value aborts the job, and it may not have read
  // its $ignvmem yet. So the hard limit is lowered only if that value would be no larger.
  const auto default_limit = plan_limits(checkpoint.job, {}, stack_size).scheduler_address_space;
  const bool can_lower_hard_limit =
      !default_limit || default_limit->size <= checkpoint.address_space_limit;
  const LimitScope scope = can_lower_hard_limit ? LimitScope::soft_and_hard : LimitScope::soft;
  if (lower_resource_limit(checkpoint.starter->pid, MemoryLimit::address_space,
                           *checkpoint.address_space_limit, scope)) {
    checkpoint.shell_needs_limit = !can_lower_hard_limit;
  }
}

}  // namespace pbsmem
