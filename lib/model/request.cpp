#include "model/request.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem {
namespace {

/// Above any cluster's size, and small enough that no sum or product overflows.
constexpr int kMaxCoreCount = 10'000'000;
/// Of the unit "w" in the value of select=.
constexpr Bytes kSelectWordSize = 8_B;

int parse_count(std::string_view text) {
  const auto count = parse_number<int>(trim_whitespace(text));
  if (!count || *count < 0 || *count > kMaxCoreCount) {
    throw Error(fmt::format("{} is not a count; expected a whole number from 0 to {}",
                            quote_input(text), kMaxCoreCount));
  }
  return *count;
}

std::optional<int> convert_zero_to_nullopt(int count) {
  return count > 0 ? std::optional(count) : std::nullopt;
}

/// Calls read_field(chunk, key, value) for each field of "2:key=value+host:key=value" but the
/// counts.
template <class FieldReader>
std::vector<Chunk> parse_chunks(std::string_view text, FieldReader read_field) {
  if (trim_whitespace(text).empty()) throw Error("no value; expected a count such as 2");
  std::vector<Chunk> chunks;
  for (std::string_view term : split_string(text, '+')) {
    Chunk& chunk = chunks.emplace_back();
    for (bool first = true; first || !term.empty(); first = false) {
      std::string_view value = trim_whitespace(consume_token(term, ':'));
      if (first && value.find_first_not_of("-0123456789") == std::string_view::npos) {
        chunk.count = parse_count(value);
      } else if (value.contains('=')) {
        const std::string key = convert_to_lower_case(trim_whitespace(consume_token(value, '=')));
        read_field(chunk, key, trim_whitespace(value));
      } else if (first) {
        chunk.host = value;
      }
    }
  }
  return chunks;
}

/// A colon typed for a comma would silently drop the limit.
[[noreturn]] void throw_job_wide_resource(std::string_view key) {
  throw Error(fmt::format("{0} is for the whole job; expected ,{0}= in place of :{0}=", key));
}

std::vector<Chunk> parse_tasks(std::string_view text) {
  return parse_chunks(text, [](Chunk& chunk, std::string_view key, std::string_view value) {
    if (key == "tasks") chunk.count = parse_count(value);
    if (key == "lprocs")
      chunk.cores = convert_to_lower_case(value) == "all" ? 0 : parse_count(value);
    if (key == "memory") chunk.mem = parse_limit(value);
    if (key == "swap") chunk.vmem = parse_limit(value);
  });
}

template <class Weight>
std::optional<int> sum_chunks(const std::vector<Chunk>& chunks, Weight get_weight) {
  std::int64_t total = 0;
  for (const Chunk& chunk : chunks) {
    total += std::int64_t{chunk.count} * get_weight(chunk);
    if (total > kMaxCoreCount) throw Error(fmt::format("asks for over {} cores", kMaxCoreCount));
  }
  return convert_zero_to_nullopt(static_cast<int>(total));
}

std::optional<int> sum_cores(const std::vector<Chunk>& chunks) {
  return sum_chunks(chunks, [](const Chunk& chunk) { return chunk.cores; });
}

/// Chunks that name one host count once.
std::optional<int> count_chunks(const std::vector<Chunk>& chunks) {
  std::set<std::string> named_hosts;
  return sum_chunks(chunks, [&named_hosts](const Chunk& chunk) {
    return chunk.host.empty() || named_hosts.insert(chunk.host).second ? 1 : 0;
  });
}

std::optional<Bytes> sum_sizes(const std::vector<Chunk>& chunks,
                               std::optional<Bytes> Chunk::* resource) {
  Bytes total;
  for (const Chunk& chunk : chunks) {
    const Bytes size = (chunk.*resource).value_or(0_B);
    if (chunk.count > 0 && size > (1024_TiB - total) / chunk.count) return std::nullopt;
    total += size * chunk.count;
  }
  return total > 0_B ? std::optional(total) : std::nullopt;
}

void apply_resource(Request& request, std::string_view key, std::string_view value,
                    Bytes word_size) {
  for (const auto& [name, size] : kMemoryResources) {
    if (key == name) request.*size = parse_limit(value, word_size);
  }
  if (key == "procs") request.procs = convert_zero_to_nullopt(parse_count(value));
  if (key == "ncpus") request.ncpus = convert_zero_to_nullopt(parse_count(value));
  if (key == "nodes") {
    sum_cores(parse_nodes(value));
    request.nodes = value;
  }
  if (key == "select" || key == "tasks") {
    const std::vector<Chunk> chunks = key == "select" ? parse_select(value) : parse_tasks(value);
    if (const auto mem = sum_sizes(chunks, &Chunk::mem)) request.mem = mem;
    if (const auto vmem = sum_sizes(chunks, &Chunk::vmem)) request.vmem = vmem;
    if (key == "select") {
      request.select = value;
      request.ncpus = sum_cores(chunks);
    } else {
      request.tasks = count_chunks(chunks);
      const bool all_cores = std::ranges::count(chunks, 0, &Chunk::cores) > 0;
      request.procs = all_cores ? std::nullopt : sum_cores(chunks);
    }
  }
}

/// Absent if the request's text, which may come from a record, is invalid.
template <class Count>
std::optional<int> try_count_chunks(const Request& request, Count count) {
  try {
    return count(request.select.empty() ? parse_nodes(request.nodes)
                                        : parse_select(request.select));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<Chunk> parse_nodes(std::string_view value) {
  // "#excl" and "#shared" apply to the whole request.
  return parse_chunks(consume_token(value, '#'),
                      [](Chunk& chunk, std::string_view key, std::string_view text) {
                        if (key == "ppn") chunk.cores = parse_count(text);
                        if (std::ranges::contains(kMemoryResources, key, &MemoryResource::name)) {
                          throw_job_wide_resource(key);
                        }
                      });
}

std::vector<Chunk> parse_select(std::string_view value) {
  return parse_chunks(value, [](Chunk& chunk, std::string_view key, std::string_view text) {
    if (key == "ncpus") chunk.cores = parse_count(text);
    if (key == "mem") chunk.mem = parse_limit(text, kSelectWordSize);
    if (key == "vmem") chunk.vmem = parse_limit(text, kSelectWordSize);
    if (key == "host") chunk.host = text;
    if (key == "mpiprocs") chunk.mpi_processes = parse_count(text);
    if (key == "ompthreads") chunk.openmp_threads = parse_count(text);
    if (key == "pmem" || key == "pvmem") throw_job_wide_resource(key);
  });
}

Request parse_request(std::string_view list, Bytes word_size, Request base) {
  for (std::string_view value : split_string(list, ',')) {
    const std::string key = convert_to_lower_case(trim_whitespace(consume_token(value, '=')));
    // What is left of "mem=1,5gb" or "pvmem:2gb" must not pass for a site's own resource.
    if (key.find_first_of("0123456789") == 0 || !is_alphanumeric_or_in_set(key, "_-.")) {
      throw Error(quote_input(key) +
                  " is not a resource; expected a list such as mem=2gb,pvmem=1gb");
    }
    try {
      apply_resource(base, key, trim_whitespace(value), word_size);
    } catch (const Error& error) {
      throw Error(key + ": " + error.what());
    }
  }
  return base;
}

std::optional<int> count_requested_cores(const Request& request) {
  if (request.tasks) return request.procs;
  if (request.nodes.empty() && request.select.empty()) {
    return request.procs ? request.procs : request.ncpus;
  }
  const auto cores = try_count_chunks(request, sum_cores);
  if (!cores || !request.select.empty()) return cores;
  // Torque adds procs= to nodes=. With ncpus= a queue's default of nodes=1 is ignored.
  return std::max(*cores + request.procs.value_or(0), request.ncpus.value_or(0));
}

std::optional<int> count_requested_nodes(const Request& request) {
  if (request.tasks || request.procs) {
    const bool one = request.tasks ? request.tasks == 1 : count_requested_cores(request) == 1;
    return one ? std::optional(1) : std::nullopt;
  }
  if (request.nodes.empty() && request.select.empty()) return std::nullopt;
  return try_count_chunks(request, count_chunks);
}

double compute_node_fraction(const Request& request, const NodeAllocation& allocation) {
  if (allocation.node_count <= 1) return 1;
  if (allocation.node_mem > 0_B && allocation.node_mem <= request.mem) {
    return allocation.node_mem.value_or(0_B) / request.mem.value_or(1_B);
  }
  if (allocation.node_cores > 0 && allocation.node_cores <= allocation.job_cores) {
    return 1.0 * allocation.node_cores.value_or(1) / allocation.job_cores.value_or(1);
  }
  return 1.0 / allocation.node_count;
}

std::optional<Bytes> compute_reserved_memory(const Request& request,
                                             const NodeAllocation& allocation) {
  if (allocation.node_mem > 0_B) return allocation.node_mem;
  const double fraction = compute_node_fraction(request, allocation);
  if (request.mem > 0_B) return multiply_bytes_saturating(request.mem.value_or(0_B), fraction);
  const double cores =
      allocation.node_cores ? *allocation.node_cores : allocation.job_cores.value_or(0) * fraction;
  if (request.pmem <= 0_B || cores <= 0) return std::nullopt;
  return multiply_bytes_saturating(request.pmem.value_or(0_B), cores);
}

}  // namespace pbsmem
