#include "scheduler/hosts.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/text.hpp"
#include "scheduler/attributes.hpp"

namespace pbsmem {
namespace {

/// More than any node has; keeps sums from overflowing.
constexpr int kMaxNodeCoreCount = 65536;

/// Sums the allocations of each host, in the order of first mention.
class HostList {
 public:
  void add_allocation(const Host& allocation) {
    if (allocation.name.empty()) return;
    const auto [index, is_new] = indexes_.try_emplace(allocation.name, hosts_.size());
    if (is_new) hosts_.push_back({allocation.name, 0});
    Host& host = hosts_[index->second];
    const bool known =
        host.cores && allocation.cores && *allocation.cores <= kMaxNodeCoreCount - *host.cores;
    host.cores = known ? std::optional(*host.cores + *allocation.cores) : std::nullopt;
    add_size(host.mem, allocation.mem);
    add_size(host.vmem, allocation.vmem);
  }

  std::vector<Host> release_hosts() {
    for (Host& host : hosts_) {
      if (host.cores == 0) host.cores.reset();
    }
    return std::move(hosts_);
  }

 private:
  static void add_size(std::optional<Bytes>& sum, std::optional<Bytes> addend) {
    if (addend) sum = std::min(sum.value_or(0_B) + *addend, 1024_TiB);
  }

  std::vector<Host> hosts_;
  std::unordered_map<std::string, std::size_t> indexes_;
};

std::optional<int> count_cores_in_range(std::string_view range) {
  const bool single = !range.contains('-');
  const auto first = parse_number<std::uint16_t>(consume_token(range, '-'));
  const auto last = single ? first : parse_number<std::uint16_t>(range);
  return first && last >= first ? std::optional(*last - *first + 1) : std::nullopt;
}

const Host* find_sister(const Job& job) {
  const auto is_local = [&job](const Host& host) { return is_same_host(host.name, job.node); };
  const bool has_index = job.node_index > 0 && job.node_index < std::ssize(job.hosts);
  const Host* indexed = has_index ? &job.hosts[job.node_index.value_or(0)] : nullptr;
  if (indexed != nullptr && is_local(*indexed)) return indexed;
  const auto found = std::find_if(job.hosts.begin() + 1, job.hosts.end(), is_local);
  if (found != job.hosts.end()) return &*found;
  return job.hosts.size() == 2 ? &job.hosts[1] : indexed;
}

}  // namespace

std::vector<Host> parse_node_file(std::string_view text) {
  HostList hosts;
  while (!text.empty()) {
    // A large job has thousands of lines, in runs, and its prologue reads them.
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    int cores = 0;
    for (; text.starts_with(line); ++cores) text.remove_prefix(line.size());
    hosts.add_allocation({std::string(trim_whitespace(line)), cores});
  }
  return hosts.release_hosts();
}

std::vector<Host> parse_exec_host(std::string_view text) {
  HostList hosts;
  for (std::string_view cores : split_string(text, '+')) {
    const std::string name(consume_token(cores, '/'));
    do {
      hosts.add_allocation({name, count_cores_in_range(consume_token(cores, ','))});
    } while (!cores.empty());
  }
  return hosts.release_hosts();
}

std::vector<Host> parse_exec_vnode(std::string_view exec_host, std::string_view exec_vnode) {
  HostList hosts;
  // The two have an entry for each chunk, in the same order. A chunk may span vnodes of its host.
  for (const std::string_view entry : split_string(exec_host, '+')) {
    const std::string name(entry.substr(0, entry.find_first_of(":/")));
    std::string_view chunk = consume_token(exec_vnode, ')');
    consume_token(chunk, '(');
    if (chunk.empty()) hosts.add_allocation({name});
    for (std::string_view vnode : split_string(chunk, '+')) {
      consume_token(vnode, ':');
      std::string list(vnode);
      std::ranges::replace(list, ':', ',');
      const Request allocation = parse_request_ignoring_errors(list, Scheduler::openpbs);
      hosts.add_allocation({name, allocation.ncpus.value_or(0), allocation.mem, allocation.vmem});
    }
  }
  return hosts.release_hosts();
}

std::vector<Host> merge_numa_boards(const std::vector<Host>& boards) {
  HostList hosts;
  for (Host board : boards) {
    const std::size_t dash = board.name.rfind('-');
    if (dash != std::string::npos && parse_number<unsigned>(board.name.substr(dash + 1))) {
      board.name.resize(dash);
    }
    hosts.add_allocation(board);
  }
  return hosts.release_hosts();
}

void assign_hosts(Job& job, std::vector<Host> hosts) {
  if (hosts.empty()) return;
  job.hosts = std::move(hosts);
  const Host* local_host = job.role == NodeRole::first ? job.hosts.data() : find_sister(job);
  if (local_host != nullptr) job.node = local_host->name;
}

}  // namespace pbsmem
