// One node's share of one run: the retained fields of a ledger line.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "aggregate/entry_parser.hpp"
#include "aggregate/interner.hpp"
#include "aggregate/what_if.hpp"

namespace pbsmem::summary {

using Milliseconds = std::chrono::milliseconds;

/// An optional without a flag: the value that `GetNull` returns means unknown.
template <class Type, Type (*GetNull)() = Type::min>
class CompactOptional {
 public:
  CompactOptional() = default;
  CompactOptional(Type value) : value_(value) {}
  CompactOptional(const std::optional<Type>& value) : value_(value.value_or(GetNull())) {}

  explicit operator bool() const { return value_ != GetNull(); }
  Type operator*() const { return value_; }
  const Type* operator->() const { return &value_; }
  std::optional<Type> convert_to_optional() const {
    return *this ? std::optional(value_) : std::nullopt;
  }

 private:
  Type value_ = GetNull();
};

constexpr Bytes get_null_size() { return Bytes(-1); }
using CompactSize = CompactOptional<Bytes, get_null_size>;

/// A size in whole MiB for each of kMemoryResources; 0 is unknown.
using ResourceSizesMiB = std::array<std::uint32_t, kMemoryResources.size()>;

/// With its request, this identifies an Allocation.
struct AllocationKey {
  Scheduler scheduler = Scheduler::torque;
  MemoryEnforcement enforcement;
  std::optional<Bytes> node_mem;
  std::optional<Bytes> site_ram_per_core;
  std::optional<Bytes> node_ram_per_core;  ///< the node's RAM over its cores
  // Every statistic reads the rest, which shares a cache line with the members of Allocation.
  std::optional<int> cores;
  std::optional<int> node_cores;
  int node_count = 1;
  bool is_queue_default = false;  ///< the reserving resource has the queue's default value

  bool operator==(const AllocationKey&) const = default;
};

/// Finds an Allocation without a copy of the request.
struct AllocationView {
  AllocationKey key;
  const Request& request;
};

/// What a job requested and was given on one node. Few distinct values occur.
struct Allocation : AllocationKey {
  Allocation() = default;
  explicit Allocation(const AllocationView& view);

  bool operator==(const AllocationView& view) const {
    return view.key == static_cast<const AllocationKey&>(*this) && view.request == request;
  }

  std::optional<Bytes> job_reserved;  ///< by mem or pmem, as is the next
  std::optional<Bytes> node_reserved;
  Request request;
};

using StringInterner = ValueInterner<std::string_view>;
using StringId = StringInterner::Id;
using AllocationId = ValueInterner<Allocation>::Id;

/// The strings that many jobs have in common.
struct JobLabels {
  StringId user{};
  StringId group{};
  StringId account{};
  StringId queue{};
  StringId server{};  ///< the part of the run id from its first '.' to its last '+'

  bool operator==(const JobLabels&) const = default;
};

using LabelsId = ValueInterner<JobLabels>::Id;

/// How a run ended.
enum class RunOutcome : std::uint8_t {
  unknown,  ///< only sister nodes' lines were read
  succeeded,
  interactive,  ///< qsub -I, ended normally
  cancelled,    ///< by qdel or qrerun
  no_epilogue,  ///< there is no exit status
  failed,
  died_of_memory,
};

/// The alignment keeps a row within two cache lines.
struct alignas(32) NodeRow {
  /// Followed by the run id without its server, and by a job id that is stored separately, which
  /// has a std::uint16_t size before it.
  struct IdHeader {
    std::uint16_t run_id_size = 0;
    std::uint16_t server_offset = 0;  ///< in the run id
  };

  const IdHeader* ids = nullptr;
  const NodeRow* next_node = nullptr;  ///< of the same run, once runs are merged
  CompactOptional<WallTime> end_time;
  CompactOptional<Milliseconds> walltime;
  CompactSize peak;  ///< on this node, as is the next
  Bytes unreclaimable_peak;
  ResourceSizesMiB required{};  ///< by the whole job, if every node were like this one
  float cap_share = 0;  ///< virtual size over vmem or pvmem, whichever is more; 0 is unknown
  LabelsId labels{};
  StringId name{};
  StringId node{};
  StringId advice{};  ///< the report's suggested_request
  AllocationId allocation{};
  CompactOptional<int, std::numeric_limits<int>::min> exit_status;
  ScenarioMask killing_scenarios = 0;
  Verdict verdict : 5 = Verdict::unmeasured;
  bool has_verdict : 1 = false;
  RunOutcome outcome : 3 = RunOutcome::unknown;
  EntrySource source : 2 = EntrySource::ledger;
  bool is_lower_bound : 1 = false;
  bool has_upper_bound : 1 = false;
  bool was_refused : 1 = false;  ///< an allocation was, or may have been, refused
  bool has_breach : 1 = false;
  bool name_has_index : 1 = false;       ///< `name` lacks the "-7" that Torque appends for a task
  bool has_separate_job_id : 1 = false;  ///< it is not the run id up to the end of the server
  bool matches_job_filter : 1 = false;
  bool matches_node_filter : 1 = false;
  /// The filters select the run, and this row heads the list of its nodes.
  bool is_selected_run : 1 = false;

  /// The ids without the server; Dataset has the whole ones.
  std::string_view get_short_run_id() const {
    return {reinterpret_cast<const char*>(ids + 1), ids->run_id_size};
  }
  std::string_view get_short_job_id() const {
    const std::string_view run_id = get_short_run_id();
    if (!has_separate_job_id) return {run_id.data(), ids->server_offset};
    std::uint16_t size = 0;
    std::memcpy(&size, std::to_address(run_id.end()), sizeof size);
    return {std::to_address(run_id.end()) + sizeof size, size};
  }
  bool was_denied_memory() const { return outcome == RunOutcome::died_of_memory || was_refused; }
  std::optional<Verdict> get_verdict() const {
    return has_verdict ? std::optional(Verdict{verdict}) : std::nullopt;
  }
};

inline void prefetch_row(const NodeRow& row) {
  __builtin_prefetch(&row);
  __builtin_prefetch(&row.killing_scenarios);
}

}  // namespace pbsmem::summary
