// What a job requested from the scheduler.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace pbsmem {

/// Outside scheduler/ this is only a key for get_adapter().
enum class Scheduler { torque, openpbs };

/// The name in records and --scheduler: "torque", "openpbs".
std::string_view get_scheduler_name(Scheduler scheduler);
std::optional<Scheduler> parse_scheduler_name(std::string_view name);

/// A size of 0, or one too large to be a limit (qsub turns -1 into 2^63-1), is absent.
struct Request {
  std::optional<Bytes> mem;    ///< the whole job, resident
  std::optional<Bytes> pmem;   ///< one process, resident
  std::optional<Bytes> vmem;   ///< the whole job, virtual
  std::optional<Bytes> pvmem;  ///< one process, virtual
  std::string nodes;           ///< the value of nodes=, as typed
  std::string select;          ///< the value of select=
  std::optional<int> procs;    ///< procs=; with `tasks`, the sum of their lprocs
  std::optional<int> ncpus;    ///< ncpus=
  std::optional<int> tasks;    ///< Torque's -L tasks=; `mem` is then their total memory

  bool operator==(const Request&) const = default;
};

struct MemoryResource {
  std::string_view name;
  std::optional<Bytes> Request::* size;
};
inline constexpr std::array<MemoryResource, 4> kMemoryResources{{{"mem", &Request::mem},
                                                                 {"pmem", &Request::pmem},
                                                                 {"vmem", &Request::vmem},
                                                                 {"pvmem", &Request::pvmem}}};

/// The `line` of a setting that was given to qsub as an argument.
constexpr int kCommandLine = 0;

/// One NAME=VALUE of a -l option, as typed. A -L option is one setting named "tasks".
struct ResourceSetting {
  std::string name;  ///< in lower case
  std::string value;
  int line = kCommandLine;
  bool is_overridden = false;  ///< qsub uses another setting of the same name

  bool operator==(const ResourceSetting&) const = default;
};

/// Of the unit "w", outside a scheduler's resource list and in -L.
constexpr Bytes kDefaultWordSize = 4_B;

/// A size as a scheduler reads it ("1gb", "512mw", "1024"), or as people type it ("1.5 GiB").
/// Throws Error, saying what was expected.
Bytes parse_size(std::string_view text, Bytes word_size = kDefaultWordSize);

/// A size that a scheduler reports as a limit: absent if it is 0 or too large to be one.
std::optional<Bytes> parse_limit(std::string_view text, Bytes word_size = kDefaultWordSize);

/// The exact size in the largest unit that qsub accepts: "3gb", "1536mb".
std::string format_qsub_size(Bytes size);

/// Applies a list such as "nodes=1:ppn=4,pvmem=1gb" over `base`; other resources are ignored.
/// "select=..." sets the totals `mem`, `vmem` and `ncpus`, as OpenPBS does, and "tasks=..." is
/// read as the argument of Torque's -L. Throws Error for an invalid value.
Request parse_request(std::string_view list, Bytes word_size, Request base = {});

/// One term, between plus signs, of nodes=, select= or -L: `count` identical allocations.
struct Chunk {
  int count = 1;
  int cores = 1;
  std::optional<Bytes> mem;
  std::optional<Bytes> vmem;
  std::string host;                   ///< where one is named
  std::optional<int> mpi_processes;   ///< mpiprocs=
  std::optional<int> openmp_threads;  ///< ompthreads=

  bool operator==(const Chunk&) const = default;
};

/// The values of nodes= ("2:ppn=4+node7") and select= ("2:ncpus=4:mem=8gb"). Throw Error.
std::vector<Chunk> parse_nodes(std::string_view value);
std::vector<Chunk> parse_select(std::string_view value);

/// Cores and nodes of the whole job, if the request specifies them. Chunks count as nodes, though
/// the scheduler may put several on one.
std::optional<int> count_requested_cores(const Request& request);
std::optional<int> count_requested_nodes(const Request& request);

/// One node's portion of a job. The default, with `job_cores`, describes the whole job.
struct NodeAllocation {
  std::optional<int> job_cores;
  int node_count = 1;
  std::optional<int> node_cores;
  std::optional<Bytes> node_mem;  ///< where the scheduler assigns mem per node
};

/// The node's fraction of the job: by assigned mem, else by cores, else by node count.
double compute_node_fraction(const Request& request, const NodeAllocation& allocation);

/// The memory that the scheduler reserves on the node: its fraction of mem, or else pmem per core.
/// vmem and pvmem are limits, and reserve nothing.
std::optional<Bytes> compute_reserved_memory(const Request& request,
                                             const NodeAllocation& allocation);

}  // namespace pbsmem
