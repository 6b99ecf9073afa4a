#include "delivery/node_report_exchange.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/command.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"

namespace pbsmem {
namespace {

constexpr std::string_view kNodeReportExtension = ".part";

std::string get_node_report_prefix(const Job& job) {
  return fmt::format(".pbsmem-{}+", sanitize_file_name(job.id));
}

std::string get_node_report_name(const Job& job, std::string_view node) {
  return fmt::format("{}{}+{}{}", get_node_report_prefix(job), sanitize_file_name(job.run),
                     sanitize_file_name(node), kNodeReportExtension);
}

/// "INDEX REPORT\n", where INDEX is the node's in `job.hosts`; empty if `file` is unreadable.
std::string read_indexed_report(std::size_t index, const std::filesystem::path& file) {
  const std::string report = try_read_file(file, kMaxNodeText).value_or("");
  return report.empty() ? "" : fmt::format("{} {}\n", index, report);
}

/// Also removes the reports of the job's earlier runs.
std::string consume_node_reports(const Job& job, const std::filesystem::path& directory) {
  std::string lines;
  for (std::size_t index = 1; index < job.hosts.size(); ++index) {
    const auto file = directory / get_node_report_name(job, job.hosts[index].name);
    lines += read_indexed_report(index, file);
    unlink(file.c_str());
  }
  for (const std::string& name : list_directory(directory)) {
    if (name.starts_with(get_node_report_prefix(job)) && name.ends_with(kNodeReportExtension)) {
      unlink((directory / name).c_str());
    }
  }
  return lines;
}

std::string pull_node_reports(const UserTaskRunner& user_tasks,
                              const std::vector<std::size_t>& indices,
                              const std::filesystem::path& spool_directory, Deadline deadline) {
  constexpr std::size_t kMaxTaskCount = 8;
  const Job& job = user_tasks.get_job();
  const TemporaryDirectory downloads(spool_directory);
  const auto get_download_path = [&downloads](std::size_t index) {
    return downloads.get_path() / fmt::to_string(index);
  };
  // The nodes are striped across the tasks, so that an unresponsive node delays few others.
  std::vector<FallibleTask> tasks;
  for (std::size_t first = 0; first < std::min(kMaxTaskCount, indices.size()); ++first) {
    tasks.emplace_back([&] {
      for (std::size_t i = first; i < indices.size(); i += kMaxTaskCount) {
        const std::string& node = job.hosts[indices[i]].name;
        const bool is_last = i + kMaxTaskCount >= indices.size();
        const Instant now = Clock::now();
        run_command(build_pull_command(job, user_tasks.get_mom_config(), node,
                                       spool_directory / get_node_report_name(job, node),
                                       get_download_path(indices[i])),
                    is_last ? deadline : now + (deadline - now) / 2);
      }
      return "";
    });
  }
  for (FallibleTask& task : tasks) {
    std::ignore =
        user_tasks.finish_task("copying a node report", std::move(task), deadline + 100ms);
  }
  std::string lines;
  for (const std::size_t index : indices) {
    lines += read_indexed_report(index, get_download_path(index));
  }
  return lines;
}

void merge_node_reports(std::vector<NodeReport>& nodes, const TaskResult& lines) {
  if (!lines) return;
  for (std::string_view line : split_string(*lines, '\n')) {
    const auto index = parse_number<std::size_t>(consume_token(line, ' '));
    if (!index || *index == 0 || *index >= nodes.size()) continue;
    try {
      NodeReport report = parse_node_report(line);
      NodeReport& node = nodes[*index];
      report.name = node.name;
      if (node.cores) report.cores = node.cores;
      node = std::move(report);
    } catch (const Error&) {
      continue;  // the node stays unreported, which the job's report states
    }
  }
}

}  // namespace

void publish_node_report(const UserTaskRunner& user_tasks, const NodeReport& node,
                         Deadline deadline) {
  const auto write_report = [&](const std::filesystem::path& directory) {
    const auto path = directory / get_node_report_name(user_tasks.get_job(), node.name);
    replace_file(path, serialize_node_report(node));
    return path.string();
  };
  const auto write_to_destination = [&](const UserTaskContext& context) {
    const bool is_local = context.destination.kind == OutputDestination::Kind::local;
    return is_local ? write_report(context.destination.directory) : "";
  };
  const auto path = user_tasks.run_task("writing the node report", write_to_destination, deadline);
  if (path && !path->empty()) return;
  std::ignore = user_tasks.run_task(
      "spooling the node report",
      [&](const UserTaskContext& context) { return write_report(context.spool_directory); },
      std::max(deadline, Clock::now() + 150ms), SpoolAccess::yes);
}

void gather_node_reports(const UserTaskRunner& user_tasks, std::vector<NodeReport>& nodes,
                         Deadline deadline) {
  if (nodes.size() < 2) return;
  const auto read_reports = [&](const UserTaskContext& context) {
    const bool is_local = context.destination.kind == OutputDestination::Kind::local;
    return is_local ? consume_node_reports(user_tasks.get_job(), context.destination.directory)
                    : "";
  };
  const Instant now = Clock::now();
  merge_node_reports(
      nodes, user_tasks.run_task("reading node reports", read_reports, now + (deadline - now) / 2));
  std::vector<std::size_t> missing_indices;
  for (std::size_t index = 1; index < nodes.size(); ++index) {
    if (!nodes[index].reported) missing_indices.push_back(index);
  }
  if (missing_indices.empty()) return;
  const auto fetch_reports = [&](const UserTaskContext& context) {
    return pull_node_reports(user_tasks, missing_indices, context.spool_directory,
                             deadline - 400ms);
  };
  merge_node_reports(nodes, user_tasks.run_task("fetching node reports", fetch_reports, deadline,
                                                SpoolAccess::yes));
}

}  // namespace pbsmem
