#include "sizing/recommendation.hpp"

#include <algorithm>

#include "model/record_queries.hpp"
#include "scheduler/site.hpp"
#include "sizing/request_format.hpp"
#include "sizing/request_planner.hpp"

namespace pbsmem {
namespace {

std::optional<RecommendationReason> find_undersized_node(const Record& record,
                                                         const MemoryRequirement& requirement) {
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const NodeReport& node = record.nodes[i];
    const NodeInfo capacity = get_node_capacity(record, node);
    const Bytes required = requirement.nodes[i].physical.minimum;
    std::optional<Bytes> available = capacity.ram;
    if (node.machine.ram_per_core && capacity.cores && !(node.breach && node.breach->by_request)) {
      const int cores = std::max(*capacity.cores, count_node_cores(record, node));
      available = std::min(multiply_bytes_saturating(*node.machine.ram_per_core, cores),
                           available.value_or(kMaxSize));
    }
    if (!available || required <= *available) continue;
    return {{.code = available == node.machine.ram ? ReasonCode::node_too_small
                                                   : ReasonCode::allowance_too_small,
             .node = node.name,
             .required = required,
             .available = *available}};
  }
  return std::nullopt;
}

/// The upper bound is pessimistic already, so it gets no margin.
void raise_request_to_upper_bounds(MemoryRequirement& requirement, const Record& record) {
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    RequiredSize bound;
    bound.minimum = bound.recommended =
        add_bytes_saturating(requirement.nodes[i].physical.minimum,
                             get_unmeasured_memory(record.nodes[i].measurement.peaks));
    requirement.raise_physical_size(i, bound);
  }
}

/// Whether `queue` would give the job a lower limit, by a default, than it is meant to have.
bool has_lower_default_limit(const QueueInfo& queue, const Record& record, const Request& next) {
  return std::ranges::any_of(kMemoryResources, [&](const MemoryResource& resource) {
    const auto size = next.*resource.size;
    const bool is_default = size == record.request.*resource.size && record.queue_defaults &&
                            (*record.queue_defaults).*resource.size;
    const auto imposed = queue.defaults.*resource.size;
    return imposed && (!size || (is_default && imposed < size));
  });
}

RecommendationReason describe_violation(ReasonCode code, const QueueViolation& violation) {
  RecommendationReason reason{.code = code, .resource = std::string(violation.resource)};
  if (violation.is_size) {
    reason.required = Bytes(violation.requested);
    reason.available = Bytes(violation.bound);
  } else {
    reason.core_count = static_cast<int>(violation.requested);
  }
  return reason;
}

/// Tries the job's own queue and then each open one, with the full margins and then without.
Recommendation plan_request_within_queue_limits(const Record& record,
                                                const MemoryRequirement& requirement,
                                                PlanOptions options) {
  const QueueInfo* own_queue = record.site.find_queue(record.queue);
  const auto& settings = record.resource_settings;
  Recommendation full_plan = plan_request(record, requirement, options);
  if (own_queue == nullptr || !full_plan.next_request) return full_plan;
  const auto violation = find_queue_violation(*own_queue, *full_plan.next_request, settings);
  // A bound that the job's own request violated, and qsub accepted, is not applied as read here.
  const auto previous_violation = record.exit_status
                                      ? find_queue_violation(*own_queue, record.request, settings)
                                      : std::nullopt;
  if (!violation || (previous_violation && previous_violation->resource == violation->resource))
    return full_plan;

  const auto is_accepted = [&](const QueueInfo& queue, const Recommendation& plan) {
    return plan.next_request && !find_queue_violation(queue, *plan.next_request, settings);
  };
  options.tight_queue = own_queue;
  if (Recommendation plan = plan_request(record, requirement, options);
      is_accepted(*own_queue, plan))
    return plan;
  for (const bool is_tight : {false, true}) {
    for (const QueueInfo& queue : record.site.queues) {
      if (queue.submit_name.empty() || &queue == own_queue) continue;
      options.tight_queue = &queue;
      Recommendation plan = is_tight ? plan_request(record, requirement, options) : full_plan;
      if (!is_accepted(queue, plan) ||
          has_lower_default_limit(queue, record, plan.next_request.value_or(Request{})))
        continue;
      plan.queue = queue.submit_name;
      plan.reasons.insert(plan.reasons.begin(),
                          describe_violation(ReasonCode::needs_other_queue, *violation));
      return plan;
    }
  }
  if (options.mode == AdviceMode::shrink) return {};
  return {.reasons = {describe_violation(ReasonCode::exceeds_queue_limit, *violation)}};
}

Recommendation recommend_request_for_record(const Record& record, MemoryRequirement requirement,
                                            AdviceMode mode) {
  const PlanOptions options{.mode = mode, .round_up = round_size_up};
  if (mode != AdviceMode::shrink) {
    if (auto reason = find_undersized_node(record, requirement))
      return {.reasons = {std::move(*reason)}};
  }
  const bool was_killed = std::ranges::any_of(record.nodes, [](const NodeReport& node) {
    return node.measurement.oom_kill || node.breach;
  });
  if (mode == AdviceMode::shrink ||
      (mode != AdviceMode::raise && !was_killed && record.exit_status == 0)) {
    const auto is_bounded = [](const NodeReport& node) {
      return has_upper_bound(node.measurement.peaks);
    };
    if (!std::ranges::all_of(record.nodes, is_bounded)) return {};
    raise_request_to_upper_bounds(requirement, record);
    if (find_undersized_node(record, requirement) && mode != AdviceMode::shrink) return {};
  }
  return plan_request_within_queue_limits(record, requirement, options);
}

/// A record in which the job runs on the site's largest node.
Record build_planned_record(const PlannedJob& job) {
  Record record{.scheduler = job.scheduler, .queue = job.queue};
  record.request = job.request;
  record.cores = count_requested_cores(job.request).or_else([&job] { return job.cores; });
  record.site = {.enforcement = job.site.enforcement,
                 .queues = job.site.queues,
                 .default_queue = job.site.default_queue};
  record.resource_settings = job.resource_settings;
  NodeReport node{.machine = {.ram_per_core = job.ram_per_core}};
  for (const NodeInfo& candidate : job.site.nodes) {
    node.machine.cores = std::max(node.machine.cores, candidate.cores);
    if (candidate.ram > node.machine.ram) {
      node.machine.ram = candidate.ram;
      node.name = candidate.name;
    }
  }
  constexpr int kMaxNodeCount = 4096;
  const int node_count = std::min(count_requested_nodes(job.request).value_or(1), kMaxNodeCount);
  // procs= and -L may spread over any number of nodes.
  if ((job.request.procs || job.request.tasks) && record.cores > 1) node.machine = {};
  record.nodes.assign(node_count, node);
  return record;
}

}  // namespace

Recommendation recommend_request(const Record& record, const MemoryRequirement& requirement,
                                 AdviceMode mode) {
  return recommend_request_for_record(record, requirement, mode);
}

Recommendation recommend_request(const PlannedJob& job, const ResourceSizes& sizes,
                                 AdviceMode mode) {
  const Record record = build_planned_record(job);
  // The margin is part of each size; without it, the size is what the job is expected to need.
  const auto to_required_size = [](Bytes size, double factor = 1) {
    RequiredSize required;
    required.minimum = multiply_bytes_saturating(size, factor / kMargin);
    required.recommended = multiply_bytes_saturating(size, factor);
    return required;
  };
  const double fraction =
      1.0 * count_node_cores(record, record.nodes.front()) / count_job_cores(record);
  const MemoryRequirement::Node node{
      .physical = job.ram_per_core ? to_required_size(sizes.mem, fraction) : RequiredSize(),
      .mem = to_required_size(sizes.mem, fraction),
      .vmem = to_required_size(sizes.vmem, fraction)};
  const MemoryRequirement requirement{.nodes = std::vector(record.nodes.size(), node),
                                      .process_rss = to_required_size(sizes.pmem),
                                      .process_vmem = to_required_size(sizes.pvmem)};
  if (auto reason = find_undersized_node(record, requirement))
    return {.reasons = {std::move(*reason)}};
  return plan_request_within_queue_limits(
      record, requirement,
      {.mode = mode, .round_up = job.is_rounded ? round_up_to_mib : round_size_up});
}

bool has_exclusive_nodes(const Record& record) {
  if (record.standalone) return false;
  return record.request.nodes.contains("#excl") ||
         std::ranges::all_of(record.nodes, [&record](const NodeReport& node) {
           const auto cores = get_node_capacity(record, node).cores;
           return cores && count_node_cores(record, node) >= *cores;
         });
}

}  // namespace pbsmem
