// The check of script_findings.hpp that compares the request with itself and with the site.
#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/site.hpp"
#include "submission/script_findings.hpp"

namespace pbsmem {
namespace {

/// The least that one node must provide for one chunk of the request.
struct NodeResourceRequest {
  int cores = 1;
  Bytes memory;
};

std::string format_resource(std::string_view name, Bytes size) {
  return fmt::format("{}={}", name, format_qsub_size(size));
}

void check_contradictions(const Job& job, std::vector<JobFinding>& findings) {
  const Request& request = job.request;
  const auto compare_resources = [&](const char* smaller_name, std::optional<Bytes> smaller,
                                     const char* larger_name, std::optional<Bytes> larger,
                                     const char* reason) {
    if (!smaller || !larger || *smaller <= *larger) return;
    findings.push_back(
        {"contradictory_request", FindingSeverity::warning,
         fmt::format("{} is above {}, though {}.", format_resource(smaller_name, *smaller),
                     format_resource(larger_name, *larger), reason)});
  };
  constexpr const char* kVirtualReason = "resident memory is part of virtual memory";
  constexpr const char* kProcessReason = "one process is part of the job";
  compare_resources("pmem", request.pmem, "pvmem", request.pvmem, kVirtualReason);
  compare_resources("mem", request.mem, "vmem", request.vmem, kVirtualReason);
  compare_resources("pmem", request.pmem, "mem", request.mem, kProcessReason);
  compare_resources("pvmem", request.pvmem, "vmem", request.vmem, kProcessReason);
  const int cores = count_requested_cores(request).value_or(1);
  if (request.pvmem && request.mem > multiply_bytes_saturating(*request.pvmem, cores)) {
    findings.push_back(
        {"contradictory_request", FindingSeverity::warning,
         fmt::format("{} is more than {} can use with one process each under {}.",
                     format_resource("mem", *request.mem), format_count(cores, "core"),
                     format_resource("pvmem", *request.pvmem))});
  }
}

/// A size without a unit has its own finding.
void check_minimum_sizes(const JobScript& script, std::vector<JobFinding>& findings) {
  for (const MemoryResource& resource : kMemoryResources) {
    const auto size = script.job.request.*resource.size;
    const ResourceSetting* setting = find_setting(script.resource_settings, resource.name);
    if (!size || *size >= kMinUsableSize || setting == nullptr ||
        parse_number<std::int64_t>(setting->value)) {
      continue;
    }
    // Every scheduler enforces the address space.
    findings.push_back(
        {"size_too_small",
         resource.name.ends_with("vmem") ? FindingSeverity::error : FindingSeverity::warning,
         fmt::format("{}={} is too little for most programs to start. Check its unit.",
                     resource.name, setting->value),
         setting->line == kCommandLine ? std::nullopt : std::optional(setting->line)});
  }
}

void check_queue_limits(const JobScript& script, const SiteInfo& site,
                        std::vector<JobFinding>& findings) {
  const QueueInfo* queue = site.find_queue(script.job.queue);
  if (queue == nullptr) return;
  const auto violation = find_queue_violation(*queue, script.job.request, script.resource_settings);
  if (!violation) return;
  const auto format_value = [&violation](std::int64_t value) {
    return violation->is_size                  ? format_qsub_size(Bytes(value))
           : violation->resource == "walltime" ? format_hms(std::chrono::seconds(value))
                                               : fmt::to_string(value);
  };
  const QueueInfo* other = find_accepting_queue(site, script.job.request, script.resource_settings);
  const bool is_above = violation->requested > violation->bound;
  findings.push_back(
      {is_above ? "exceeds_queue" : "below_queue_minimum", FindingSeverity::error,
       fmt::format(
           "{}={} is {} of queue {}, {}.{}", violation->resource,
           format_value(violation->requested), is_above ? "above the maximum" : "below the minimum",
           queue->name, format_value(violation->bound),
           other != nullptr ? fmt::format(" Queue {} would take the job.", other->submit_name)
                            : "")});
}

std::vector<NodeResourceRequest> list_node_resource_requests(const Request& request) {
  const int job_cores = count_requested_cores(request).value_or(1);
  // Each core of procs= and each task of -L can be on a node of its own.
  std::vector<Chunk> chunks{{.cores = request.tasks   ? std::max(1, job_cores / *request.tasks)
                                      : request.procs ? 1
                                                      : job_cores}};
  if (!request.nodes.empty()) chunks = parse_nodes(request.nodes);
  if (!request.select.empty()) chunks = parse_select(request.select);
  const int node_count = count_requested_nodes(request).value_or(request.procs.value_or(1));
  std::vector<NodeResourceRequest> demands;
  demands.reserve(chunks.size());
  for (const Chunk& chunk : chunks) {
    const auto memory = compute_reserved_memory(request, {.job_cores = job_cores,
                                                          .node_count = node_count,
                                                          .node_cores = chunk.cores,
                                                          .node_mem = chunk.mem});
    demands.push_back({chunk.cores, memory.value_or(0_B)});
  }
  return demands;
}

void check_node_capacity(const Request& request, const std::vector<NodeInfo>& nodes,
                         std::vector<JobFinding>& findings) {
  if (nodes.empty()) return;
  const NodeInfo& largest = *std::ranges::max_element(nodes, {}, &NodeInfo::ram);
  const auto max_cores = std::ranges::max_element(nodes, {}, &NodeInfo::cores)->cores;
  for (const NodeResourceRequest& demand : list_node_resource_requests(request)) {
    const auto can_host = [&demand](const NodeInfo& node) {
      return demand.cores <= node.cores.value_or(demand.cores) &&
             demand.memory <= node.ram.value_or(demand.memory);
    };
    if (std::ranges::any_of(nodes, can_host)) continue;
    const std::string cores = format_count(demand.cores, "core");
    const std::string memory = format_bytes(demand.memory);
    findings.push_back(
        {"exceeds_nodes", FindingSeverity::error,
         max_cores && demand.cores > *max_cores
             ? fmt::format("The job needs {} on one node, and no node has over {}.", cores,
                           *max_cores)
         : largest.ram && demand.memory > *largest.ram
             ? fmt::format("The job needs {} on one node, and no node has over {}.", memory,
                           format_bytes(*largest.ram))
             : fmt::format("The job needs {} and {} on one node, and no node has both.", cores,
                           memory)});
    return;
  }
  std::int64_t total_cores = 0;
  const int job_cores = count_requested_cores(request).value_or(1);
  for (const NodeInfo& node : nodes) total_cores += node.cores.value_or(job_cores);
  if (job_cores > total_cores) {
    findings.push_back({"exceeds_nodes", FindingSeverity::error,
                        fmt::format("The job needs {}, and all nodes together have {}.",
                                    format_count(job_cores, "core"), total_cores)});
  }
  if (largest.ram && request.pvmem > largest.ram) {
    findings.push_back(
        {"exceeds_nodes", FindingSeverity::warning,
         fmt::format("{} is above the RAM of every node, at most {}. Maui and Moab may never start "
                     "the job.",
                     format_resource("pvmem", *request.pvmem), format_bytes(*largest.ram))});
  }
}

void check_ram_per_core(const Request& request, const Config& config,
                        std::vector<JobFinding>& findings) {
  if (!config.ram_per_core) return;
  for (const NodeResourceRequest& demand : list_node_resource_requests(request)) {
    const bool is_reserved = demand.memory > 0_B;
    if (is_reserved && config.policy_basis == PolicyBasis::request) return;
    const Bytes memory = is_reserved ? demand.memory : request.pvmem.value_or(0_B);
    const Bytes allowance = multiply_bytes_saturating(*config.ram_per_core, demand.cores);
    if (memory <= allowance || allowance <= 0_B) continue;
    const bool is_killed = config.policy == PolicyMode::kill;
    findings.push_back(
        {"exceeds_ram_per_core",
         is_killed && is_reserved ? FindingSeverity::error : FindingSeverity::warning,
         fmt::format(
             "The job may use {} with {}, and this site allows {} per core{}. To use that "
             "much, ask for {} on the node.",
             format_bytes(memory), format_count(demand.cores, "core"),
             format_bytes(*config.ram_per_core), is_killed ? " and kills jobs above it" : "",
             format_count((memory - 1_B).count() / config.ram_per_core->count() + 1, "core"))});
    return;
  }
}

}  // namespace

std::vector<JobFinding> check_request(const JobScript& script, const SiteInfo& site,
                                      const Config& config) {
  std::vector<JobFinding> findings;
  for (std::string& conflict :
       get_adapter(script.job.scheduler)
           .find_request_conflicts(script.resource_settings, site.enforcement)) {
    findings.push_back({"conflicting_resources", FindingSeverity::error, std::move(conflict)});
  }
  if (findings.empty()) check_contradictions(script.job, findings);
  check_minimum_sizes(script, findings);
  check_queue_limits(script, site, findings);
  check_node_capacity(script.job.request, site.nodes, findings);
  check_ram_per_core(script.job.request, config, findings);
  return findings;
}

}  // namespace pbsmem
