#include "sizing/request_layout.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "model/record_queries.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/script.hpp"
#include "sizing/request_format.hpp"

namespace pbsmem {
namespace {

/// Empty for invalid text, which a record may hold.
std::vector<ChunkSpec> parse_chunk_specs(std::string_view text, bool is_select) {
  try {
    const std::vector<Chunk> chunks = is_select ? parse_select(text) : parse_nodes(text);
    const auto terms = split_string(text, '+');
    std::vector<ChunkSpec> specs;
    for (std::size_t i = 0; terms.size() == chunks.size() && i < terms.size(); ++i) {
      specs.push_back({std::string(terms[i]), chunks[i]});
    }
    return specs;
  } catch (const Error&) {
    return {};
  }
}

/// For a job that named no layout: what it got, as `count` identical chunks.
ChunkSpec infer_chunk_spec(const Record& record, int count, bool has_chunk_sizes) {
  ChunkSpec spec{fmt::to_string(count), {.count = count}};
  spec.chunk.cores = std::max(1, count_job_cores(record) / count);
  if (!has_chunk_sizes) return spec;
  spec.text += fmt::format(":ncpus={}", spec.chunk.cores);
  if (record.request.mem) spec.chunk.mem = *record.request.mem / count;
  if (record.request.vmem) spec.chunk.vmem = *record.request.vmem / count;
  return spec;
}

void match_nodes(std::vector<ChunkSpec>& specs, const Record& record) {
  std::size_t count = 0;
  for (const ChunkSpec& spec : specs) count += spec.chunk.count;
  const bool is_ordered = count == record.nodes.size() &&
                          get_adapter(record.scheduler).get_traits().orders_hosts_by_chunk;
  std::size_t next_node = 0;
  for (ChunkSpec& spec : specs) {
    spec.first_node = is_ordered ? next_node : 0;
    next_node += spec.chunk.count;
    spec.end_node = is_ordered ? next_node : record.nodes.size();
  }
}

/// The request has select= as the server completed it; the script's is shorter.
void apply_script_select(std::vector<ChunkSpec>& specs, const Record& record) {
  const ResourceSetting* select = find_setting(record.resource_settings, "select");
  if (select == nullptr) return;
  const auto terms = split_string(select->value, '+');
  for (std::size_t i = 0; terms.size() == specs.size() && i < terms.size(); ++i) {
    specs[i].text = terms[i];
  }
}

struct ChunkKeys {
  const char* cores;
  const char* mem;
  const char* vmem;
};

/// The chunk's text with the fields that differ.
std::string edit_chunk(std::string text, const Chunk& previous, const Chunk& next,
                       const ChunkKeys& keys, bool lists_all_sizes) {
  if (next.cores != previous.cores)
    text = set_chunk_field(text, keys.cores, fmt::to_string(next.cores));
  for (const auto& [key, size] : {std::pair{keys.mem, &Chunk::mem}, {keys.vmem, &Chunk::vmem}}) {
    if (const auto value = next.*size; value && (lists_all_sizes || value != previous.*size)) {
      text = set_chunk_field(text, key, format_qsub_size(*value));
    }
  }
  return text;
}

/// The hooks are told only some fields of -L, so each field is a change of its own.
std::vector<ResourceChange> list_task_changes(const RequestLayout& previous,
                                              const RequestLayout& next, bool lists_all_sizes) {
  const std::string fields = edit_chunk("", previous.chunks[0].chunk, next.chunks[0].chunk,
                                        {"lprocs", "memory", "swap"}, lists_all_sizes);
  std::vector<ResourceChange> changes;
  for (std::string_view value : split_string(fields, ':')) {
    const std::string name(consume_token(value, '='));
    changes.push_back({name, std::string(value)});
  }
  return changes;
}

std::vector<ResourceChange> list_layout_changes(const Record& record, const RequestLayout& previous,
                                                const RequestLayout& next, bool lists_all_sizes) {
  const Request& request = previous.request;
  std::vector<std::string> terms;
  bool is_changed = lists_all_sizes && next.has_chunk_sizes &&
                    std::ranges::any_of(next.chunks, [](const ChunkSpec& spec) {
                      return spec.chunk.mem || spec.chunk.vmem;
                    });
  for (std::size_t i = 0; i < next.chunks.size(); ++i) {
    const ChunkSpec& spec = previous.chunks[i];
    terms.push_back(edit_chunk(spec.text, spec.chunk, next.chunks[i].chunk,
                               {next.has_chunk_sizes ? "ncpus" : "ppn", "mem", "vmem"},
                               lists_all_sizes));
    is_changed = is_changed || spec.chunk != next.chunks[i].chunk;
  }
  if (!is_changed) return {};
  const std::string text = fmt::to_string(fmt::join(terms, "+"));
  if (next.has_chunk_sizes) return {{"select", text}};
  if (request.procs) {
    return {{"procs",
             fmt::format("{:.0f}", *request.procs + next.count_cores() - previous.count_cores())}};
  }
  const ResourceChange ncpus{"ncpus", fmt::format("{:.0f}", next.count_cores())};
  bool has_ncpus = request.ncpus.has_value();
  if (get_adapter(record.scheduler).get_traits().accepts_ncpus_alone) {
    if (request.nodes.empty()) return {ncpus};
    // There the server derives ncpus from nodes=, unless it was typed.
    has_ncpus = find_setting(record.resource_settings, "ncpus") != nullptr;
  }
  if (has_ncpus) return {{"nodes", text}, ncpus};
  return {{"nodes", text}};
}

/// The whole request of a -L job, whose sizes are for each task.
Request build_task_request(const RequestLayout& next) {
  Request request = next.request;
  const Chunk& task = next.chunks[0].chunk;
  const auto scale_to_job = [&task](Bytes size) {
    return multiply_bytes_saturating(size, task.count);
  };
  request.mem = task.mem.transform(scale_to_job);
  request.vmem = task.vmem.transform(scale_to_job);
  if (request.procs) request.procs = static_cast<int>(std::min(next.count_cores(), 1e7));
  return request;
}

}  // namespace

RequestLayout::RequestLayout(const Record& record)
    : has_chunk_sizes(get_resource_semantics(record).has_chunk_sizes), request(record.request) {
  if (!request.tasks && !request.procs) {
    chunks = parse_chunk_specs(has_chunk_sizes ? request.select : request.nodes, has_chunk_sizes);
    if (has_chunk_sizes) apply_script_select(chunks, record);
  }
  // A queue's default of nodes=1 does not apply to a job that requested ncpus=.
  if (!has_chunk_sizes && request.ncpus && chunks.size() == 1 && chunks[0].chunk.count == 1) {
    chunks[0].chunk.cores = std::max(chunks[0].chunk.cores, *request.ncpus);
  }
  if (count_cores() == 0) {
    const int count = request.tasks.value_or(static_cast<int>(record.nodes.size()));
    chunks = {infer_chunk_spec(record, std::max(count, 1), has_chunk_sizes)};
  }
  match_nodes(chunks, record);
}

double RequestLayout::count_cores() const {
  double cores = 0;
  for (const ChunkSpec& spec : chunks) cores += 1.0 * spec.chunk.count * spec.chunk.cores;
  return cores;
}

Recommendation describe_changes(const Record& record, const RequestLayout& previous,
                                const RequestLayout& next, bool lists_all_sizes) {
  const bool has_tasks = previous.request.tasks.has_value();
  std::vector<ResourceChange> changes =
      has_tasks ? list_task_changes(previous, next, lists_all_sizes)
                : list_layout_changes(record, previous, next, lists_all_sizes);
  for (const auto& [name, member] : kMemoryResources) {
    const auto size = next.request.*member;
    const bool is_chunk_total = next.has_chunk_sizes && !name.starts_with('p');
    if (size && !is_chunk_total && (lists_all_sizes || size != previous.request.*member)) {
      changes.push_back({std::string(name), format_qsub_size(*size)});
    }
  }
  if (changes.empty()) return {};

  std::vector<std::string> entries;
  for (ResourceChange& change : changes) {
    entries.push_back(fmt::format("{}={}", change.name, change.value));
    const auto* setting = find_setting(record.resource_settings, has_tasks ? "tasks" : change.name);
    if (setting == nullptr) continue;
    change.line = setting->line;
    if (!has_tasks) change.old_value = setting->value;
  }
  if (has_tasks) return {.next_request = build_task_request(next), .changes = std::move(changes)};
  std::string list = fmt::to_string(fmt::join(entries, ","));
  Request request = parse_request_ignoring_errors(list, record.scheduler, previous.request);
  // Where the server derives ncpus from nodes=, it follows the new cores.
  if (request.ncpus && request.nodes != previous.request.nodes) {
    request.ncpus = static_cast<int>(std::min(next.count_cores(), 1e7));
  }
  return {.next_request = std::move(request),
          .changes = std::move(changes),
          .request = std::move(list)};
}

}  // namespace pbsmem
