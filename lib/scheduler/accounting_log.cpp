#include "scheduler/accounting_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "base/memo_cache.hpp"
#include "base/text.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/exit_status.hpp"
#include "scheduler/hosts.hpp"

namespace pbsmem {
namespace {

/// The attributes that are converted once all of them are known.
struct AccountingAttributes {
  std::string_view user;
  std::string_view group;
  std::string_view job_name;
  std::string_view queue;
  std::string_view exit_status;
  std::string_view start;
  std::string_view end;
  std::string_view run_count;
  std::string_view exec_host;
  std::string_view exec_vnode;
  std::string_view used_mem;
  std::string_view used_vmem;
  std::string_view used_walltime;
  std::string resources;  ///< as an argument of qsub -l
  std::string tasks;      ///< each -L option, joined with '+'
};

struct AttributeSlot {
  std::string_view name;
  std::string_view AccountingAttributes::* member = nullptr;
};

constexpr std::size_t kAttributeSlotCount = 128;

constexpr std::size_t hash_attribute_name(std::string_view name) {
  return name.empty() ? 0 : (name.size() + name.front() + name.back()) % kAttributeSlotCount;
}

/// A perfect hash table: a record has about 25 attributes, and a summary reads millions.
constexpr auto kAttributeSlots = [] {
  std::array<AttributeSlot, kAttributeSlotCount> slots{};
  for (const AttributeSlot& slot : std::initializer_list<AttributeSlot>{
           {"user", &AccountingAttributes::user},
           {"group", &AccountingAttributes::group},
           {"jobname", &AccountingAttributes::job_name},
           {"queue", &AccountingAttributes::queue},
           {"Exit_status", &AccountingAttributes::exit_status},
           {"start", &AccountingAttributes::start},
           {"end", &AccountingAttributes::end},
           {"run_count", &AccountingAttributes::run_count},
           {"exec_host", &AccountingAttributes::exec_host},
           {"exec_vnode", &AccountingAttributes::exec_vnode},
           {"resources_used.mem", &AccountingAttributes::used_mem},
           {"resources_used.vmem", &AccountingAttributes::used_vmem},
           {"resources_used.walltime", &AccountingAttributes::used_walltime}}) {
    if (!std::exchange(slots.at(hash_attribute_name(slot.name)), slot).name.empty()) {
      throw Error("hash_attribute_name() has a collision");
    }
  }
  return slots;
}();

/// Removes and returns the value at the start of `text`: `word_size` bytes, unless it is quoted.
std::string_view consume_attribute_value(std::string_view& text, std::size_t word_size) {
  if (text.starts_with('"') || text.starts_with('\'')) {
    const std::size_t end = text.find(text.front(), 1);
    if (end != text.npos && (end + 1 == text.size() || text[end + 1] == ' ')) {
      const std::string_view value = text.substr(1, end - 1);
      text.remove_prefix(end + 1);
      return value;
    }
  }
  const std::string_view value = text.substr(0, word_size);
  text.remove_prefix(std::min(word_size + 1, text.size()));
  return value;
}

void store_requested_resource(AccountingAttributes& attributes, std::string_view name,
                              std::string_view value) {
  if (name.ends_with("mem") || name == "nodes" || name == "select" || name == "procs" ||
      name == "ncpus") {
    std::string& list = attributes.resources;
    list.append(list.empty() ? "" : ",").append(name).append(1, '=').append(value);
  }
}

[[gnu::flatten]] AccountingAttributes read_accounting_attributes(std::string_view text,
                                                                 Record& record) {
  constexpr std::string_view kRequested = "Resource_List.";
  AccountingAttributes attributes;
  std::string_view previous_name;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(' '));
    const std::string_view name = word.substr(0, word.find('='));
    text.remove_prefix(std::min(name.size() + 1, text.size()));
    if (name.size() == word.size()) {
      // Torque does not quote an account that has spaces. Resource_Request_2.0 has a bare "-L".
      if (previous_name == "account" && !name.empty()) record.account.append(1, ' ').append(name);
      continue;
    }
    previous_name = name;
    const std::string_view value = consume_attribute_value(text, word.size() - name.size() - 1);
    const AttributeSlot& slot = kAttributeSlots[hash_attribute_name(name)];
    if (slot.member != nullptr && slot.name == name) {
      attributes.*slot.member = value;
    } else if (name.starts_with(kRequested)) {
      store_requested_resource(attributes, name.substr(kRequested.size()), value);
    } else if (name == "tasks") {
      attributes.tasks.append(attributes.tasks.empty() ? "tasks=" : "+").append(value);
    } else if (name == "account") {
      record.account = value;
    }
  }
  return attributes;
}

/// The server writes 0 for a time that is not set.
std::optional<WallTime> parse_epoch_time(std::string_view text) {
  const std::uint32_t seconds = parse_number<std::uint32_t>(text).value_or(0);
  return seconds > 0 ? std::optional(WallTime(std::chrono::seconds(seconds))) : std::nullopt;
}

/// Seconds, or h:m:s, depending on the server's version.
std::optional<Seconds> parse_used_walltime(std::string_view text) {
  constexpr Seconds kMaxWalltime{1e9};
  Seconds total{};
  do {
    const auto field = parse_number<std::uint32_t>(consume_token(text, ':'));
    if (!field) return std::nullopt;
    total = total * 60 + Seconds(*field);
  } while (!text.empty());
  return total <= kMaxWalltime ? std::optional(total) : std::nullopt;
}

/// The MOM reports 0 for a job that ended before its first sample.
std::optional<Bytes> parse_used_size(std::string_view text, Scheduler scheduler) {
  try {
    return text.empty() ? std::nullopt : parse_limit(text, scheduler);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Memoized, since a site's jobs repeat few requests.
Request parse_requested_resources(std::string resources, Scheduler scheduler) {
  thread_local const MemoCache<std::pair<std::string, Scheduler>, Request> cache(4096);
  const std::pair key(std::move(resources), scheduler);
  return cache.get_result(key, std::hash<std::string>()(key.first),
                          [&] { return parse_request_ignoring_errors(key.first, scheduler); });
}

std::vector<Host> parse_accounting_hosts(const AccountingAttributes& attributes) {
  if (!attributes.exec_vnode.empty()) {
    return parse_exec_vnode(attributes.exec_host, attributes.exec_vnode);
  }
  if (!attributes.exec_host.contains('*')) return parse_exec_host(attributes.exec_host);
  // "c1/0*13" is a chunk of 13 cores.
  std::string exec_vnode;
  for (std::string_view chunk : split_string(attributes.exec_host, '+')) {
    consume_token(chunk, '*');
    exec_vnode += fmt::format("(vnode:ncpus={})", chunk.empty() ? "1" : chunk);
  }
  return parse_exec_vnode(attributes.exec_host, exec_vnode);
}

void assign_accounting_nodes(Record& record, std::vector<Host> hosts) {
  std::int64_t core_count = 0;
  for (Host& host : hosts) {
    core_count += host.cores.value_or(0);
    record.nodes.push_back({.name = std::move(host.name), .cores = host.cores, .mem = host.mem});
  }
  const bool has_all_cores = std::ranges::all_of(hosts, [](auto& host) { return host.cores > 0; });
  record.cores = has_all_cores && std::in_range<int>(core_count) && core_count > 0
                     ? static_cast<int>(core_count)
                     : count_requested_cores(record.request);
  if (hosts.empty()) record.nodes.push_back({.cores = record.cores});
}

}  // namespace

std::optional<Record> parse_accounting_record(std::string_view line) {
  // grep may have put a file name in front of the time.
  const std::string_view time = consume_token(line, ';');
  const std::string_view type = consume_token(line, ';');
  const std::string_view job_id = consume_token(line, ';');
  if (!time.contains(':') || !time.contains('/') || type.size() != 1) {
    throw Error("not an accounting record; expected TIME;TYPE;JOB_ID;ATTRIBUTES");
  }
  if ((type != "E" && type != "R") || job_id.contains("[]")) return std::nullopt;
  if (job_id.empty()) throw Error("the accounting record has no job id");

  std::optional<Record> result(std::in_place);
  Record& record = *result;
  record.job_id = job_id;
  AccountingAttributes attributes = read_accounting_attributes(trim_whitespace(line), record);
  record.user = attributes.user;
  record.group = attributes.group;
  record.job_name = attributes.job_name;
  record.queue = attributes.queue;
  record.exit_status = parse_number<int>(attributes.exit_status);
  record.start_time = parse_epoch_time(attributes.start);
  record.end_time = parse_epoch_time(attributes.end);
  record.walltime = parse_used_walltime(attributes.used_walltime);
  if (!record.start_time && !record.walltime && attributes.exec_host.empty()) return std::nullopt;
  if (type == "E" && !record.end_time && !record.exit_status) {
    throw Error("truncated accounting record: it has neither end nor Exit_status");
  }
  if (!record.walltime && record.start_time && record.end_time >= record.start_time) {
    record.walltime = record.end_time.value_or(*record.start_time) - *record.start_time;
  }

  const bool is_openpbs = !attributes.run_count.empty() || !attributes.exec_vnode.empty() ||
                          attributes.resources.contains("select=");
  record.scheduler = is_openpbs ? Scheduler::openpbs : Scheduler::torque;
  record.run_id.append(job_id).append(1, '+').append(
      attributes.run_count.empty() ? attributes.start : attributes.run_count);
  record.request = parse_requested_resources(std::move(attributes.resources), record.scheduler);
  if (!attributes.tasks.empty()) {
    record.request =
        parse_request_ignoring_errors(attributes.tasks, record.scheduler, record.request);
  }
  assign_accounting_nodes(record, parse_accounting_hosts(attributes));
  record.peaks.rss = record.peaks.summed_rss =
      parse_used_size(attributes.used_mem, record.scheduler);
  record.peaks.summed_vmem = parse_used_size(attributes.used_vmem, record.scheduler);

  // The log has no attribute for qsub -I. Torque names such a job STDIN, and ends it with a status
  // that otherwise means SIGKILL.
  const int exit_status = record.exit_status.value_or(0);
  record.interactive =
      record.job_name == "STDIN" && exit_status != 0 &&
      decode_exit_status(record.scheduler, exit_status, true).cause == TerminationCause::success;
  const TerminationCause cause =
      decode_exit_status(record.scheduler, exit_status, record.interactive).cause;
  if (cause != TerminationCause::success) {
    record.verdict =
        cause == TerminationCause::memory_kill ? Verdict::scheduler_killed : Verdict::failed_other;
  }
  return result;
}

}  // namespace pbsmem
