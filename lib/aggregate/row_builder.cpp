#include "aggregate/row_builder.hpp"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <new>
#include <utility>

#include "base/text.hpp"
#include "model/record_queries.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/array_range.hpp"
#include "scheduler/exit_status.hpp"
#include "sizing/requirement.hpp"

namespace pbsmem::summary {
namespace {

RunOutcome classify_outcome(const LedgerEntry& entry) {
  const Record& record = entry.record;
  if (entry.role == NodeRole::sister) return RunOutcome::unknown;
  if (is_memory_failure(record.verdict)) return RunOutcome::died_of_memory;
  if (!record.exit_status) return RunOutcome::no_epilogue;
  const DecodedExitStatus status =
      decode_exit_status(record.scheduler, *record.exit_status, record.interactive);
  // qrerun and preemption give SIGTERM or this status, depending on the scheduler.
  constexpr int kRerunStatus = -11;
  const bool is_rerun =
      status.cause == TerminationCause::interrupted && record.exit_status == kRerunStatus;
  if (status.signal == SIGTERM || is_rerun) return RunOutcome::cancelled;
  if (status.cause != TerminationCause::success || record.verdict == Verdict::failed_other) {
    return RunOutcome::failed;
  }
  return record.interactive ? RunOutcome::interactive : RunOutcome::succeeded;
}

/// The name without the "-7" that Torque appends for task 7 of an array.
std::string_view strip_task_index(const Record& record) {
  const std::string_view name = record.job_name;
  const std::size_t dash = name.rfind('-');
  if (dash == name.npos || dash == 0) return name;
  const std::optional<int> index = get_array_index(record.job_id);
  const std::string_view suffix = name.substr(dash + 1);
  const bool has_leading_zero = suffix.size() > 1 && suffix.starts_with('0');
  return index && !has_leading_zero && parse_number<int>(suffix) == index ? name.substr(0, dash)
                                                                          : name;
}

[[gnu::always_inline]] inline bool matches_values(const auto& accepted_values, const auto& value) {
  return accepted_values.empty() || std::ranges::contains(accepted_values, value);
}

/// `queue_defaults` has only the sizes that the job did not set itself.
bool has_default_reservation(const Record& record) {
  if (!record.queue_defaults) return false;
  const auto resource = record.request.mem ? &Request::mem : &Request::pmem;
  return record.request.*resource && record.request.*resource == *record.queue_defaults.*resource;
}

float compute_limit_share(const Record& record, const Peaks& peaks,
                          const NodeAllocation& allocation) {
  const Request& request = record.request;
  double share = 0;
  if (request.pvmem > 0_B && peaks.process_vmem) share = *peaks.process_vmem / *request.pvmem;
  if (request.vmem > 0_B && peaks.summed_vmem) {
    const ResourceSemantics semantics =
        get_adapter(record.scheduler)
            .get_resource_semantics(request, record.site.enforcement, allocation.node_count);
    const Bytes used = semantics.vmem_is_resident ? get_resident_peak(peaks) : *peaks.summed_vmem;
    share = std::max(share, used / *request.vmem / compute_node_fraction(request, allocation));
  }
  return static_cast<float>(share);
}

ResourceSizesMiB convert_sizes_to_mib(const ResourceSizes& sizes) {
  const auto convert_size = [](Bytes size) {
    return static_cast<std::uint32_t>(std::min<std::int64_t>(
        (size + 1_MiB - 1_B).count() / (1_MiB).count(), std::numeric_limits<std::uint32_t>::max()));
  };
  return {convert_size(sizes.mem), convert_size(sizes.pmem), convert_size(sizes.vmem),
          convert_size(sizes.pvmem)};
}

AllocationKey make_allocation_key(const Record& record, const NodeReport& node, int node_count) {
  const MachineInfo& machine = node.machine;
  AllocationKey key{.scheduler = record.scheduler,
                    .enforcement = record.site.enforcement,
                    .node_mem = node.mem,
                    .site_ram_per_core = machine.ram_per_core,
                    .cores = record.cores,
                    .node_cores = node_count == 1 && !node.cores ? record.cores : node.cores,
                    .node_count = node_count,
                    .is_queue_default = has_default_reservation(record)};
  if (machine.ram && machine.cores > 0) {
    // Nodes of one model differ by a few pages.
    key.node_ram_per_core = 1_MiB * (machine.ram->count() / *machine.cores >> 20);
  }
  return key;
}

std::uint64_t hash_allocation(const AllocationKey& key, const Request& request) {
  std::uint64_t hash = hash_text(request.select.empty() ? request.nodes : request.select);
  // Independent products, unlike a chain of combine_hash(), are computed in parallel.
  const auto add_values = [&hash](auto... values) {
    std::uint64_t factor = 0;
    ((factor = combine_hash(factor, 1) | 1, hash += values * factor), ...);
  };
  const auto get_count = [](std::optional<Bytes> size) { return size.value_or(0_B).count(); };
  add_values(get_count(request.mem), get_count(request.pmem), get_count(request.vmem),
             get_count(request.pvmem), get_count(key.node_mem), get_count(key.site_ram_per_core),
             get_count(key.node_ram_per_core), key.cores.value_or(0), key.node_cores.value_or(0),
             key.node_count, key.is_queue_default ? 1 : 0);
  return combine_hash(hash, 0);
}

/// ".head" of "52[7].head+1799089200", as a view of `run_id`.
std::string_view get_server_part(std::string_view run_id, std::string_view job_number) {
  run_id.remove_prefix(job_number.size());
  const std::string_view server = run_id.substr(0, run_id.rfind('+'));
  return server.contains('[') ? server.substr(0, 0) : server;
}

/// The arena allocates upwards, in memory that is in no cache.
void prefetch_arena_after(const void* allocation) {
  for (const std::uintptr_t distance : {1024, 1088}) {
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(allocation) + distance;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may be outside the arena.
    __builtin_prefetch(reinterpret_cast<void*>(address), 1);
  }
}

}  // namespace

Allocation::Allocation(const AllocationView& view)
    : AllocationKey(view.key),
      job_reserved(compute_reserved_memory(view.request, {.job_cores = cores})),
      node_reserved(
          compute_reserved_memory(view.request, {cores, node_count, node_cores, node_mem})),
      request(view.request) {}

std::string_view get_job_number(std::string_view id) {
  return {id.begin(), std::ranges::find_if(id, [](char c) { return c == '.' || c == '+'; })};
}

std::uint32_t hash_job_number(std::string_view job_number) {
  return static_cast<std::uint32_t>(hash_text(job_number) >> 32);
}

RowBuilder::RowBuilder(const Query& query, Dataset& dataset, RowPartition& partition)
    : filter_(query.filter),
      period_(query.period),
      has_filter_(query.filter != JobFilter()),
      needs_sizing_(query.needs_size_suggestions()),
      partition_(partition),
      strings_(dataset.strings),
      labels_(dataset.labels),
      allocations_(dataset.allocations) {
  if (query.what_if) simulator_.emplace(*query.what_if);
}

bool RowBuilder::matches_job_filter(const LedgerEntry& entry) const {
  if (!has_filter_) return true;
  const Record& record = entry.record;
  return matches_values(filter_.users, record.user) &&
         matches_values(filter_.groups, record.group) &&
         matches_values(filter_.accounts, record.account) &&
         matches_values(filter_.queues, record.queue) &&
         (matches_values(filter_.names, record.job_name) ||
          matches_values(filter_.names, strip_task_index(record))) &&
         (entry.has_verdict ? matches_values(filter_.verdicts, record.verdict)
                            : filter_.verdicts.empty());
}

bool RowBuilder::matches_node_filter(const NodeReport& node) const {
  return filter_.nodes.empty() || std::ranges::any_of(filter_.nodes, [&](const std::string& name) {
           return is_same_host(name, node.name);
         });
}

bool RowBuilder::may_select_run(const LedgerEntry& entry) const {
  // The node's filter and the others may be matched by different lines of a run.
  if (!filter_.nodes.empty()) {
    return std::ranges::any_of(entry.nodes,
                               [this](auto& node) { return matches_node_filter(node); });
  }
  return matches_job_filter(entry) && period_.contains_time(entry.record.end_time);
}

StringId RowBuilder::intern_string(std::string_view text) {
  return text.empty() ? StringId{} : strings_.intern_value(text, hash_text(text));
}

LabelsId RowBuilder::intern_labels(const Record& record, std::string_view server) {
  const JobLabels labels{intern_string(record.user), intern_string(record.group),
                         intern_string(record.account), intern_string(record.queue),
                         intern_string(server)};
  std::uint64_t hash = 0;
  for (const StringId id :
       {labels.user, labels.group, labels.account, labels.queue, labels.server}) {
    hash = combine_hash(hash, std::to_underlying(id));
  }
  return labels_.intern_value(labels, hash);
}

void RowBuilder::store_ids(NodeRow& row, const Record& record, std::string_view server) {
  using IdHeader = NodeRow::IdHeader;
  const std::string_view run_id = record.run_id;
  const std::string_view number(run_id.data(), server.data());
  const std::string_view suffix = run_id.substr(number.size() + server.size());
  const bool is_separate = record.job_id != run_id.substr(0, number.size() + server.size());
  const auto job_id_size = static_cast<std::uint16_t>(record.job_id.size());
  const auto run_id_size = static_cast<std::uint16_t>(number.size() + suffix.size());
  void* const memory = partition_.arena.allocate(
      sizeof(IdHeader) + run_id_size + (is_separate ? sizeof job_id_size + job_id_size : 0),
      alignof(IdHeader));
  auto* const header =
      new (memory) IdHeader{run_id_size, static_cast<std::uint16_t>(number.size())};
  row.ids = header;
  row.has_separate_job_id = is_separate;
  char* end = std::ranges::copy(number, reinterpret_cast<char*>(header + 1)).out;
  end = std::ranges::copy(suffix, end).out;
  if (!is_separate) return;
  std::memcpy(end, &job_id_size, sizeof job_id_size);
  std::ranges::copy(record.job_id, end + sizeof job_id_size);
}

void RowBuilder::set_job_fields(NodeRow& row, const LedgerEntry& entry, std::string_view server) {
  const Record& record = entry.record;
  const std::string_view name = strip_task_index(record);
  row.labels = intern_labels(record, server);
  store_ids(row, record, server);
  prefetch_arena_after(row.ids);
  row.end_time = record.end_time;
  if (record.walltime) row.walltime = std::chrono::round<Milliseconds>(*record.walltime);
  row.name = intern_string(name);
  if (record.suggested_request) row.advice = intern_string(*record.suggested_request);
  row.exit_status = record.exit_status;
  row.verdict = record.verdict;
  row.has_verdict = entry.has_verdict;
  row.outcome = classify_outcome(entry);
  row.source = entry.source;
  row.was_refused = std::ranges::any_of(record.notes, [](const Note& note) {
    return note.code == kAllocationRefused || note.code == kPossibleRefusal;
  });
  row.name_has_index = name.size() < record.job_name.size();
  row.matches_job_filter = matches_job_filter(entry);
}

[[gnu::flatten]] void RowBuilder::append_rows(const LedgerEntry& entry) {
  const Record& record = entry.record;
  strings_.prefetch_slot(hash_text(record.user));
  const std::string_view job_number = get_job_number(record.run_id);
  const std::uint32_t job_hash = hash_job_number(job_number);
  const NodeRow* first_row = nullptr;
  for (const NodeReport& node : entry.nodes) {
    const Peaks& peaks = node.measurement.peaks;
    const NodeAllocation share{record.cores, entry.node_count, node.cores, node.mem};
    const AllocationView allocation{make_allocation_key(record, node, entry.node_count),
                                    record.request};
    const std::uint64_t allocation_hash = hash_allocation(allocation.key, record.request);
    allocations_.prefetch_slot(allocation_hash);
    partition_.job_hashes.push_back(job_hash);
    NodeRow& row = partition_.rows.emplace_back();
    prefetch_arena_after(&row);
    if (first_row == nullptr) {
      set_job_fields(row, entry, get_server_part(record.run_id, job_number));
      first_row = &row;
    } else {
      row = *first_row;
      // Only the first node's row has the outcome.
      row.outcome = RunOutcome::unknown;
    }
    row.node = intern_string(node.name);
    row.allocation = allocations_.intern_value(allocation, allocation_hash);
    row.peak = peaks.rss;
    row.unreclaimable_peak = get_unreclaimable_peak(peaks);
    if (needs_sizing_) {
      ResourceSizes required = compute_required_sizes(record.scheduler, record.site.enforcement,
                                                      record.request, share, peaks);
      if (!peaks.process_vmem) required.pvmem = 0_B;
      row.required = convert_sizes_to_mib(required);
    }
    row.cap_share = compute_limit_share(record, peaks, share);
    row.is_lower_bound = peaks.at_least;
    row.has_upper_bound = has_upper_bound(peaks);
    row.has_breach = node.breach.has_value();
    row.matches_node_filter = matches_node_filter(node);
    row.is_selected_run = row.matches_job_filter && row.matches_node_filter;
    if (simulator_)
      row.killing_scenarios = simulator_->find_scenarios_with_kill(record, node, share);
  }
}

}  // namespace pbsmem::summary
