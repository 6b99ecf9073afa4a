#include "sizing/request_planner.hpp"

#include <algorithm>
#include <cmath>

#include "model/record_queries.hpp"
#include "sizing/request_format.hpp"

namespace pbsmem {
namespace {

/// Shrinking is worth a user's time if it halves a size and saves this much: in the size itself,
/// and over the whole job.
constexpr Bytes kMinSaving = 1_GiB;
constexpr Bytes kMinJobSaving = 2_GiB;
/// What pbs_cgroups gives a job without mem. Advice that adds mem must not lower that limit.
constexpr Bytes kDefaultCgroupMem = 256_MiB;

using NodeSizeMember = RequiredSize MemoryRequirement::Node::*;

std::optional<Bytes> scale_size(std::optional<Bytes> size, double factor) {
  return size.transform([factor](Bytes value) { return multiply_bytes_saturating(value, factor); });
}

/// What constrains one size of the request.
struct SizeConstraints {
  MemoryResource resource;
  double copies = 1;             ///< how many times the job reserves it
  double queue_copies = 1;       ///< how many times it counts against the queue's bounds
  std::optional<Bytes> ceiling;  ///< not exceeded for the sake of a margin
};

constexpr MemoryResource kMemResource = kMemoryResources[0];
constexpr MemoryResource kPmemResource = kMemoryResources[1];
constexpr MemoryResource kVmemResource = kMemoryResources[2];
constexpr MemoryResource kPvmemResource = kMemoryResources[3];

class RequestPlanner {
 public:
  RequestPlanner(const Record& record, const MemoryRequirement& requirement,
                 const PlanOptions& options)
      : record_(record),
        requirement_(requirement),
        options_(options),
        semantics_(get_resource_semantics(record)),
        previous_(record),
        next_(previous_) {}

  Recommendation build_plan() {
    for (ChunkSpec& spec : next_.chunks) set_cores(spec);
    set_job_sizes();
    set_process_sizes();
    enforce_size_constraints();
    if (is_request_decreasing() && !has_saving_) return {};
    if (const auto reason = find_placement_failure()) return {.reasons = {*reason}};
    Recommendation plan =
        describe_changes(record_, previous_, next_, options_.mode == AdviceMode::resize);
    if (!plan.next_request) return {};
    add_size_reasons();
    add_overcommit_reason();
    // OpenPBS's select= has a task count of its own, mpiprocs.
    if (next_.count_cores() > previous_.count_cores() && !next_.has_chunk_sizes) {
      reasons_.push_back(
          {.code = ReasonCode::keep_task_count, .core_count = count_job_cores(record_)});
    }
    plan.reasons = std::move(reasons_);
    return plan;
  }

 private:
  bool is_request_decreasing() const { return options_.mode == AdviceMode::shrink; }
  double get_core_growth() const { return next_.count_cores() / previous_.count_cores(); }

  /// The worst of a chunk's nodes, for each core that the job had there.
  RequiredSize compute_size_per_core(const ChunkSpec& spec, NodeSizeMember figure) const {
    RequiredSize worst;
    for (std::size_t i = spec.first_node; i < spec.end_node; ++i) {
      worst.raise_size_to((requirement_.nodes[i].*figure)
                              .scale_bytes(1.0 / count_node_cores(record_, record_.nodes[i])));
    }
    return worst;
  }

  /// Over the whole job, as if each core were one of the worst node's.
  RequiredSize compute_job_size(NodeSizeMember figure) const {
    return compute_size_per_core({.end_node = record_.nodes.size()}, figure)
        .scale_bytes(count_job_cores(record_));
  }

  /// The RAM for each core that the job had, on the node with the least.
  std::optional<Bytes> get_ram_per_job_core() const {
    std::optional<Bytes> minimum;
    for (const NodeReport& node : record_.nodes) {
      const auto ram =
          scale_size(get_node_capacity(record_, node).ram, 1.0 / count_node_cores(record_, node));
      if (ram && (!minimum || ram < minimum)) minimum = ram;
    }
    return minimum;
  }

  void set_cores(ChunkSpec& spec) const {
    const int previous_cores = spec.chunk.cores;
    for (std::size_t i = spec.first_node; i < spec.end_node && !is_request_decreasing(); ++i) {
      const NodeReport& node = record_.nodes[i];
      const auto ratio = node.machine.ram_per_core;
      if (!ratio || *ratio <= 0_B || (node.breach && node.breach->by_request)) continue;
      const RequiredSize& physical = requirement_.nodes[i].physical;
      const double node_cores = count_node_cores(record_, node);
      const Bytes size = options_.tight_queue != nullptr ? physical.minimum : physical.recommended;
      const double cores = std::min<double>(
          std::ceil(size / *ratio), get_node_capacity(record_, node).cores.value_or(1 << 20));
      // Several chunks may lie on one node; each then brings its fraction of the cores.
      const double chunk_cores =
          std::ceil(cores * std::min(1.0, previous_cores / node_cores) - 1e-9);
      if (cores > node_cores)
        spec.chunk.cores = std::max(spec.chunk.cores, static_cast<int>(chunk_cores));
    }
  }

  std::optional<Bytes> get_queue_bound(ResourceBounds QueueInfo::* bounds,
                                       const SizeConstraints& constraints) const {
    if (options_.tight_queue == nullptr) return std::nullopt;
    return scale_size((options_.tight_queue->*bounds).resources.*constraints.resource.size,
                      1 / constraints.queue_copies);
  }

  /// `size`, lowered to a round size under `ceiling` if that still covers `minimum`.
  static Bytes apply_upper_limit(Bytes size, std::optional<Bytes> ceiling, Bytes minimum) {
    if (!ceiling || size <= *ceiling || minimum > *ceiling) return size;
    const Bytes rounded = round_size_down(*ceiling);
    return rounded >= minimum ? rounded
                              : std::max(round_down_to_mib(*ceiling), round_up_to_mib(minimum));
  }

  void set_size(std::optional<Bytes>& size, const RequiredSize& required,
                const SizeConstraints& constraints) {
    if (!size) return;
    Bytes target = options_.round_up(required.recommended);
    if (const auto minimum = get_queue_bound(&QueueInfo::minimum, constraints); minimum > target) {
      target = round_up_to_mib(minimum.value_or(0_B));
    }
    if (is_request_decreasing()) {
      const Bytes saving = *size - target;
      if (target > *size / 2 || saving < kMinSaving ||
          multiply_bytes_saturating(saving, constraints.copies) < kMinJobSaving) {
        return;
      }
      size = target;
      has_saving_ = true;
      return;
    }
    const bool may_lower = options_.mode == AdviceMode::resize && required.recommended > 0_B;
    if (!may_lower && required.recommended <= *size) return;
    target = apply_upper_limit(target, constraints.ceiling, required.minimum);
    // The maximum is no advice to a job that has just failed with it.
    const auto maximum = get_queue_bound(&QueueInfo::maximum, constraints);
    if (maximum && target > *maximum && required.minimum <= *maximum &&
        (may_lower || *maximum > *size || required.minimum < *size)) {
      target = round_down_to_mib(*maximum) >= std::max(required.minimum, 1_B)
                   ? round_down_to_mib(*maximum)
                   : *maximum;
      reasons_.push_back(
          {.code = ReasonCode::capped_at_queue_limit,
           .resource = std::string(constraints.resource.name),
           .available = multiply_bytes_saturating(*maximum, constraints.queue_copies)});
    }
    size = may_lower ? target : std::max(*size, target);
  }

  bool needs_mem_resource() const {
    const Request& request = previous_.request;
    if (is_request_decreasing() || request.mem ||
        compute_job_size(&MemoryRequirement::Node::mem).recommended == 0_B)
      return false;
    if (semantics_.has_default_mem_limit) return true;
    if (options_.mode == AdviceMode::resize && (request.vmem || request.pvmem)) return false;
    return options_.mode != AdviceMode::raise && !request.pmem;
  }

  void set_job_sizes() {
    using Node = MemoryRequirement::Node;
    const auto ram = get_ram_per_job_core();
    const bool adds_mem = needs_mem_resource();
    const bool keeps_default =
        semantics_.has_default_mem_limit && options_.mode != AdviceMode::resize;
    const Bytes initial_mem = keeps_default ? kDefaultCgroupMem : 0_B;
    if (!next_.has_chunk_sizes) {
      RequiredSize mem = compute_job_size(&Node::mem);
      if (semantics_.mem_limits_data) mem.raise_size_to(requirement_.process_data);
      if (adds_mem) next_.request.mem = initial_mem;
      set_size(next_.request.mem, mem,
               {kMemResource, 1, 1, scale_size(ram, count_job_cores(record_))});
      set_size(next_.request.vmem, compute_job_size(&Node::vmem), {kVmemResource});
      return;
    }
    for (std::size_t i = 0; i < next_.chunks.size(); ++i) {
      ChunkSpec& spec = next_.chunks[i];
      const double cores = std::max(1, previous_.chunks[i].chunk.cores);
      const double copies = spec.chunk.count;
      const double queue_copies = std::max(1.0, previous_.count_cores() / cores);
      if (adds_mem) spec.chunk.mem = initial_mem;
      RequiredSize mem = compute_size_per_core(spec, &Node::mem).scale_bytes(cores);
      // One machine does not show which chunk the largest process would run in.
      if (record_.standalone) mem.raise_size_to(requirement_.process_rss);
      set_size(spec.chunk.mem, mem, {kMemResource, copies, queue_copies, scale_size(ram, cores)});
      set_size(spec.chunk.vmem, compute_size_per_core(spec, &Node::vmem).scale_bytes(cores),
               {kVmemResource, copies, queue_copies});
    }
  }

  /// The factor from pmem or pvmem to the whole job's total.
  double get_job_multiplier() const {
    const auto node_count = static_cast<double>(record_.nodes.size());
    return node_count * get_process_size_multiplier(semantics_, next_.count_cores() / node_count);
  }

  RequiredSize compute_physical_size_per_process() const {
    return compute_job_size(&MemoryRequirement::Node::physical)
        .scale_bytes(1 / get_job_multiplier());
  }

  bool is_pvmem_a_job_limit() const {
    return semantics_.process_sizes_limit_job && !next_.request.vmem;
  }

  void set_process_sizes() {
    Request& request = next_.request;
    const double cores = count_job_cores(record_);
    RequiredSize pmem = requirement_.process_rss;
    if (semantics_.pmem_limits_data) pmem.raise_size_to(requirement_.process_data);
    if (!request.mem) pmem.raise_size_to(compute_physical_size_per_process());
    set_size(request.pmem, pmem,
             {kPmemResource, cores, 1, scale_size(get_ram_per_job_core(), 1 / get_core_growth())});
    // A smaller limit would shrink a JVM's heap.
    if (is_request_decreasing() && has_java_process(record_)) return;
    RequiredSize pvmem = requirement_.process_vmem;
    if (is_pvmem_a_job_limit() &&
        (pvmem.recommended > 0_B || options_.mode != AdviceMode::resize)) {
      pvmem.raise_size_to(compute_physical_size_per_process());
    }
    set_size(request.pvmem, pvmem, {kPvmemResource, cores});
  }

  /// A virtual size below a physical one would lift the limit, or get the job killed or refused.
  void enforce_size_constraints() {
    Request& request = next_.request;
    const auto raise_to_floor = [this](std::optional<Bytes>& size, std::optional<Bytes> floor) {
      if (!size || !floor || *floor <= *size) return;
      const Bytes rounded = options_.round_up(*floor);
      const bool is_tight =
          options_.tight_queue != nullptr || rounded >= multiply_bytes_saturating(*floor, 1.25);
      size = is_tight ? round_up_to_mib(*floor) : rounded;
    };
    if (request == previous_.request && std::ranges::equal(next_.chunks, previous_.chunks, {},
                                                           &ChunkSpec::chunk, &ChunkSpec::chunk)) {
      return;
    }
    raise_to_floor(request.pvmem, request.pmem);
    // Torque raises pvmem to a mem that the processes could not otherwise reach.
    if (semantics_.pmem_limits_data) {
      raise_to_floor(request.pvmem, scale_size(request.mem, 1 / get_job_multiplier()));
    }
    // RAM + swap has no relation to one process's address space.
    const auto pvmem = semantics_.vmem_is_resident ? std::nullopt : request.pvmem;
    for (ChunkSpec& spec : next_.chunks)
      raise_to_floor(spec.chunk.vmem, std::max(spec.chunk.mem, pvmem));
    if (!next_.has_chunk_sizes)
      raise_to_floor(request.vmem, std::max({request.mem, pvmem, request.pmem}));
  }

  /// Schedulers reserve pmem for each core, and a job-wide mem evenly over the cores.
  std::optional<RecommendationReason> find_placement_failure() const {
    const Request& request = next_.request;
    const auto ram = get_ram_per_job_core();
    if (!ram || is_request_decreasing()) return std::nullopt;
    const NodeReport& node = find_highest_usage_node(record_);
    const Bytes node_ram = get_node_capacity(record_, node).ram.value_or(0_B);
    const Bytes job_ram = multiply_bytes_saturating(*ram, previous_.count_cores());
    if (semantics_.pmem_limits_data && request.pmem && request.pmem != previous_.request.pmem &&
        multiply_bytes_saturating(*request.pmem, next_.count_cores()) > job_ram) {
      return {{ReasonCode::pmem_exceeds_node, "pmem", node.name, *request.pmem, node_ram,
               static_cast<int>(std::min(node_ram / *request.pmem, 1e6))}};
    }
    std::optional<Bytes> mem =
        request.mem != previous_.request.mem && request.mem > job_ram ? request.mem : std::nullopt;
    for (std::size_t i = 0; i < next_.chunks.size(); ++i) {
      const auto chunk_mem = next_.chunks[i].chunk.mem;
      if (chunk_mem != previous_.chunks[i].chunk.mem && chunk_mem > node_ram &&
          next_.chunks.size() == 1)
        mem = chunk_mem;
    }
    if (!mem) return std::nullopt;
    return {{ReasonCode::mem_exceeds_node, "mem", node.name, *mem, node_ram}};
  }

  void add_overcommit_reason() {
    const auto pvmem = next_.request.pvmem;
    const NodeReport& node = find_highest_usage_node(record_);
    if (!semantics_.pmem_limits_data || !pvmem || pvmem <= previous_.request.pvmem ||
        !node.machine.ram)
      return;
    const Bytes reserved =
        multiply_bytes_saturating(*pvmem, count_node_cores(record_, node) * get_core_growth());
    const Bytes available =
        add_bytes_saturating(*node.machine.ram, node.machine.swap.value_or(0_B));
    if (reserved <= available) return;
    reasons_.push_back({ReasonCode::pvmem_overbooks_node, "pvmem", node.name, reserved, available});
  }

  /// Gives the cause of a size that is well above the figure that a user would compare it with.
  void add_size_reasons() {
    const auto add_reason_if_larger = [this](ReasonCode code, const char* resource,
                                             std::optional<Bytes> figure,
                                             std::optional<Bytes> expected, int core_count = 0) {
      if (!figure || !expected ||
          *figure < add_bytes_saturating(multiply_bytes_saturating(*expected, 1.5), 100_MiB))
        return;
      reasons_.push_back(
          {.code = code, .resource = resource, .required = *figure, .core_count = core_count});
    };
    const Request& request = next_.request;
    const Peaks& peaks = record_.peaks;
    const bool has_new_pmem = request.pmem != previous_.request.pmem;
    const bool has_new_mem = request.mem != previous_.request.mem ||
                             !std::ranges::equal(next_.chunks, previous_.chunks,
                                                 [](const ChunkSpec& left, const ChunkSpec& right) {
                                                   return left.chunk.mem == right.chunk.mem;
                                                 });
    if ((has_new_pmem && semantics_.pmem_limits_data) ||
        (has_new_mem && semantics_.mem_limits_data)) {
      add_reason_if_larger(ReasonCode::covers_data_segment, has_new_pmem ? "pmem" : "mem",
                           peaks.process_data, has_new_pmem ? peaks.process_rss : peaks.rss);
    }
    if (has_new_mem &&
        compute_job_size(&MemoryRequirement::Node::mem).minimum + 1_MiB >= peaks.summed_rss) {
      add_reason_if_larger(ReasonCode::covers_summed_rss, "mem", peaks.summed_rss, peaks.rss);
      if (!semantics_.mem_limits_summed_rss && !reasons_.empty() &&
          reasons_.back().code == ReasonCode::covers_summed_rss) {
        RequiredSize unshared = compute_job_size(&MemoryRequirement::Node::physical);
        if (semantics_.mem_limits_data) unshared.raise_size_to(requirement_.process_data);
        reasons_.back().available = round_size_up(unshared.recommended);
      }
    }
    if (request.pvmem != previous_.request.pvmem && is_pvmem_a_job_limit()) {
      add_reason_if_larger(
          ReasonCode::covers_whole_job, "pvmem", compute_physical_size_per_process().minimum,
          peaks.process_vmem ? std::optional(requirement_.process_vmem.minimum) : std::nullopt,
          static_cast<int>(get_job_multiplier() / static_cast<double>(record_.nodes.size())));
    }
    if ((has_new_mem || has_new_pmem) && record_.exit_status == 0 &&
        options_.mode != AdviceMode::raise) {
      add_reason_if_larger(ReasonCode::covers_upper_bound, has_new_mem ? "mem" : "pmem",
                           peaks.rss_upper, peaks.rss);
    }
  }

  const Record& record_;
  const MemoryRequirement& requirement_;
  PlanOptions options_;
  ResourceSemantics semantics_;
  RequestLayout previous_;
  RequestLayout next_;
  std::vector<RecommendationReason> reasons_;
  bool has_saving_ = false;
};

}  // namespace

NodeInfo get_node_capacity(const Record& record, const NodeReport& node) {
  NodeInfo capacity{node.name, node.machine.cores, node.machine.ram};
  // `pbsmem run` runs on one machine what the scheduler would spread over several.
  if (record.standalone)
    capacity.ram = scale_size(capacity.ram, count_requested_nodes(record.request).value_or(1));
  // A hook knows only the first node's entry, which also stands for sisters of the same kind.
  const NodeReport& first = record.nodes.front();
  const auto entry = std::ranges::find_if(record.site.nodes, [&](const NodeInfo& candidate) {
    return is_same_host(candidate.name, node.name) ||
           (is_same_host(candidate.name, first.name) && node.machine.cores == first.machine.cores);
  });
  if (entry == record.site.nodes.end()) return capacity;
  if (entry->cores > 0) capacity.cores = entry->cores;
  if (entry->ram && is_same_host(entry->name, node.name)) {
    capacity.ram = std::min(*entry->ram, capacity.ram.value_or(kMaxSize));
  }
  return capacity;
}

Recommendation plan_request(const Record& record, const MemoryRequirement& requirement,
                            const PlanOptions& options) {
  return RequestPlanner(record, requirement, options).build_plan();
}

}  // namespace pbsmem
