#include "scheduler/limits.hpp"

#include <algorithm>

#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

int count_assigned_cores(const Job& job) {
  int cores = 0;
  for (const Host& host : job.hosts) cores += host.cores.value_or(0);
  return cores > 0 ? cores : count_requested_cores(job.request).value_or(1);
}

}  // namespace

std::optional<ResourceLimit> select_address_space_limit(std::optional<Bytes> pvmem,
                                                        std::optional<Bytes> vmem) {
  if (vmem && (!pvmem || *vmem < *pvmem)) return ResourceLimit{*vmem, "vmem"};
  return pvmem ? std::optional(ResourceLimit{*pvmem, "pvmem"}) : std::nullopt;
}

std::optional<ResourceLimit> match_limit(Bytes limit, std::optional<Bytes> requested,
                                         const char* resource, Bytes max_excess) {
  // The kernel reports whole pages.
  if (!requested || limit < *requested - 4_KiB || limit > *requested + max_excess)
    return std::nullopt;
  return ResourceLimit{*requested, resource};
}

ProcessLimits LimitPlan::get_effective_limits(bool apply_pvmem) const {
  const auto get_size = [](const std::optional<ResourceLimit>& limit) {
    return limit ? std::optional(limit->size) : std::nullopt;
  };
  return {
      apply_pvmem && address_space_limit ? address_space_limit : get_size(scheduler_address_space),
      get_size(scheduler_data)};
}

LimitPlan plan_limits(const Job& job, const MomConfig& mom, Bytes stack_limit) {
  const Request& request = job.request;
  LimitPlan plan = get_adapter(job.scheduler).plan_scheduler_limits(job, mom, stack_limit);
  if (!request.pvmem) return plan;

  const Bytes pvmem = *request.pvmem;
  const auto& scheduler_limit = plan.scheduler_address_space;
  if (scheduler_limit && scheduler_limit->size < pvmem) return plan;
  const bool mem_unreachable =
      request.mem && (*request.mem - 1_B) / count_assigned_cores(job) >= pvmem;
  plan.contradictory = (request.pmem > pvmem || mem_unreachable) &&
                       !(scheduler_limit && scheduler_limit->size == pvmem);
  if (!plan.contradictory) plan.address_space_limit = pvmem;
  return plan;
}

ProcessLimits plan_effective_limits(const Record& record) {
  Job job{.scheduler = record.scheduler, .request = record.request};
  job.hosts.resize(std::min<std::size_t>(record.nodes.size(), 2));
  return plan_limits(job, {}).get_effective_limits(true);
}

}  // namespace pbsmem
