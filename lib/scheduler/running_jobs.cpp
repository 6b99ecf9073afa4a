#include "scheduler/running_jobs.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "base/command.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "scheduler/server.hpp"
#include "scheduler/site.hpp"

namespace pbsmem {

std::optional<std::string> find_qstat_directory() {
  if (const auto installation = detect_installation()) return installation->client_directory;
  const std::string path = get_environment_variable("PATH");
  for (const std::string_view directory : split_string(path, ':')) {
    if (access(fmt::format("{}/qstat", directory).c_str(), X_OK) == 0)
      return std::string(directory);
  }
  return std::nullopt;
}

std::vector<std::string> parse_job_nodes(std::string_view qstat_output) {
  std::vector<std::string> nodes;
  std::set<std::string_view> seen_nodes;
  for (const std::string_view line : split_string(qstat_output, '\n')) {
    // A job's line ends with its state, its elapsed time, and exec_host: "R 00:01 a/0-1+b/0*2".
    std::vector<std::string_view> words = split_string(trim_whitespace(line), ' ');
    std::erase(words, "");
    if (words.size() < 4 || !is_job_id(words.front().substr(0, 1))) continue;
    const std::string_view state = words[words.size() - 3];
    if ((state != "R" && state != "S") || !words.back().contains('/')) continue;
    for (const std::string_view host : split_string(words.back(), '+')) {
      const std::string_view node = host.substr(0, host.find_first_of("/:"));
      if (seen_nodes.insert(node).second) nodes.emplace_back(node);
    }
  }
  return nodes;
}

std::vector<std::string> query_user_nodes(const std::string& client_directory,
                                          const std::string& user, Deadline deadline) {
  std::vector<std::string> command{std::filesystem::path(client_directory) / "qstat", "-t", "-r",
                                   "-n", "-1"};
  if (!user.empty()) command.insert(command.end(), {"-u", user});
  const auto result = run_command(command, deadline);
  if (!result) throw Error("qstat timed out");
  if (result->status != 0) {
    throw Error(fmt::format("qstat exited with status {}: {}", result->status,
                            trim_whitespace(result->errors)));
  }
  return parse_job_nodes(result->output);
}

std::vector<std::string> query_job_nodes(const std::string& client_directory,
                                         const std::string& job_id, Deadline deadline) {
  if (!is_job_id(job_id)) return {};
  return parse_job_nodes(
      run_client_command(client_directory, {"qstat", "-n", "-1", job_id}, deadline).value_or(""));
}

}  // namespace pbsmem
