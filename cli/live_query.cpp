#include "cli/live_query.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/remote.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "codec/record_json.hpp"
#include "codec/status_json.hpp"
#include "config/config.hpp"
#include "kernel/procfs.hpp"
#include "render/status_text.hpp"
#include "rpc/query.hpp"
#include "scheduler/running_jobs.hpp"

namespace pbsmem::cli {
namespace {

constexpr auto kLocalQueryTimeout = 5s;
constexpr auto kRemoteQueryTimeout = 8s;
/// Separates the reply from what the user's shell startup files print.
constexpr std::string_view kReplyMarker = "\npbsmem-reply\n";

std::filesystem::path get_state_directory() {
  return ConfigFile::load_file().resolve_config(get_host_name()).state_dir;
}

std::string query_local_sampler(const Query& query) {
  const auto state_directory = get_state_directory();
  std::string reply = send_query(state_directory, query, Clock::now() + kLocalQueryTimeout);
  // Only root can list the checkpoints.
  if (reply.empty() && std::holds_alternative<StatusQuery>(query) &&
      !list_directory(state_directory / "jobs").empty()) {
    throw Error(
        fmt::format("jobs are registered in {}, but no sampler answers; run 'pbsmem doctor'",
                    state_directory.native()));
  }
  return reply;
}

std::string query_local_node(const Query& query) {
  return std::holds_alternative<StatusQuery>(query) ? serialize_node_status(fetch_local_status())
                                                    : query_local_sampler(query);
}

std::string extract_remote_reply(const RemoteResult& result) {
  if (!result) throw Error(result.error());
  const std::size_t marker = result->output.find(kReplyMarker);
  if (result->status != 0 || marker == std::string::npos) {
    throw Error(fmt::format("pbsmem exited with status {}: {}", result->status,
                            trim_whitespace(result->errors).substr(0, 200)));
  }
  return result->output.substr(marker + kReplyMarker.size());
}

/// Calls `handle_reply(node, reply)` for each of `nodes`. Returns an error for each that failed.
std::vector<std::string> query_nodes(const std::vector<std::string>& nodes, const Query& query,
                                     const auto& handle_reply) {
  const auto is_local = [local_name = get_host_name()](const std::string& node) {
    return is_same_host(node, local_name);
  };
  std::vector<std::string> remote_nodes = nodes;
  std::erase_if(remote_nodes, is_local);
  // A non-interactive shell's PATH may lack the installation's directory.
  const std::vector<RemoteResult> results = run_command_on_nodes(
      remote_nodes,
      {"sh", "-c", R"(PATH="$0:$PATH" exec pbsmem top --query "$1")",
       std::filesystem::read_symlink("/proc/self/exe").parent_path(), format_query(query)},
      kRemoteQueryTimeout);
  std::vector<std::string> errors;
  auto result = results.begin();
  for (const std::string& node : nodes) {
    try {
      handle_reply(node,
                   is_local(node) ? query_local_node(query) : extract_remote_reply(*result++));
    } catch (const Error& error) {
      errors.push_back(fmt::format("{} did not answer: {}", node, error.what()));
    }
  }
  return errors;
}

/// Each node's record has the job's attributes, and only its own node's report.
void merge_running_record(std::optional<Record>& merged, const std::string& reply) {
  if (reply.empty()) return;
  Record record = parse_record(reply);
  if (!merged) {
    merged = std::move(record);
    return;
  }
  // The first node's attributes are the most complete.
  if (record.nodes.front().reported) std::swap(*merged, record);
  for (NodeReport& report : record.nodes) {
    if (!report.reported) continue;
    const auto node = std::ranges::find_if(merged->nodes, [&](const NodeReport& candidate) {
      return is_same_host(candidate.name, report.name);
    });
    if (node != merged->nodes.end()) *node = std::move(report);
  }
}

}  // namespace

bool is_compute_node() { return access((get_state_directory() / "jobs").c_str(), F_OK) == 0; }

NodeStatus fetch_local_status() {
  const std::string reply = query_local_sampler(StatusQuery{});
  NodeStatus node = reply.empty() ? NodeStatus{} : parse_node_status(reply);
  node.name = node.jobs.empty() ? get_host_name() : node.jobs.front().node;
  if (const auto memory = ProcFs("/proc", KernelFeatures{}).read_meminfo()) {
    node.ram = memory->total;
    node.available = memory->available;
    node.swap_used = memory->swap_used;
  }
  return node;
}

ClusterStatus fetch_cluster_status(const std::vector<std::string>& nodes) {
  ClusterStatus status;
  status.errors =
      query_nodes(nodes, StatusQuery{}, [&](const std::string& node, const std::string& reply) {
        status.nodes.emplace_back(parse_node_status(reply)).name = node;
      });
  return status;
}

std::string handle_remote_query(const std::string& query_text) {
  return fmt::format("{}{}", kReplyMarker, query_local_node(parse_query(query_text)));
}

std::optional<Record> fetch_running_record(const std::string& job_id) {
  if (!is_job_id(job_id)) return std::nullopt;
  const RecordQuery query{job_id};
  std::optional<Record> record;
  merge_running_record(record, query_local_sampler(query));
  std::vector<std::string> nodes;
  if (record) {
    for (const NodeReport& node : record->nodes) {
      if (!node.reported && !node.name.empty()) nodes.push_back(node.name);
    }
  } else if (const auto qstat_directory = find_qstat_directory()) {
    nodes = query_job_nodes(*qstat_directory, job_id, Clock::now() + 10s);
  }
  const auto errors = query_nodes(nodes, query, [&](const std::string&, const std::string& reply) {
    merge_running_record(record, reply);
  });
  if (!record && !errors.empty()) {
    throw Error(fmt::format("job {} is running, but {}", job_id, errors.front()));
  }
  for (const std::string& error : errors) print_warning(error);
  if (record) explain_running_job(*record);
  return record;
}

}  // namespace pbsmem::cli
