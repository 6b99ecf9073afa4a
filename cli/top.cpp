// pbsmem top: the memory of running jobs.
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/remote.hpp"
#include "base/text_encoding.hpp"
#include "base/user.hpp"
#include "cli/command.hpp"
#include "cli/top_screen.hpp"
#include "codec/status_json.hpp"
#include "render/status_text.hpp"
#include "scheduler/running_jobs.hpp"

namespace pbsmem::cli {
namespace {

constexpr auto kLocalRefreshInterval = 1s;
/// Each refresh opens an ssh connection to each node.
constexpr auto kRemoteRefreshInterval = 3s;
constexpr auto kQstatInterval = 15s;

/// Selects the nodes: the named ones; else this one, if the caller has jobs here or is root on a
/// compute node; else those from qstat.
class StatusSource {
 public:
  explicit StatusSource(std::vector<std::string> named_nodes) : nodes_(std::move(named_nodes)) {
    if (!nodes_.empty()) return;
    first_local_status_ = fetch_local_status();
    if (!first_local_status_->jobs.empty() || (geteuid() == 0 && is_compute_node())) return;
    qstat_directory_ = find_qstat_directory();
    try {
      refresh_nodes();
    } catch (const Error&) {
      // Many sites do not let compute nodes query the server.
      if (!is_compute_node()) throw;
      qstat_directory_.reset();
    }
  }

  bool is_local() const { return nodes_.empty() && !qstat_directory_; }

  ClusterStatus fetch_status() {
    try {
      if (is_local()) {
        auto status = std::exchange(first_local_status_, std::nullopt);
        return {{status ? *std::move(status) : fetch_local_status()}};
      }
      refresh_nodes();
      return fetch_cluster_status(nodes_);
    } catch (const Error& error) {
      return {.errors = {error.what()}};
    }
  }

 private:
  void refresh_nodes() {
    if (!qstat_directory_ || Clock::now() < next_qstat_time_) return;
    const std::string user = geteuid() == 0 ? "" : find_account(geteuid()).value_or(Account{}).name;
    nodes_ = query_user_nodes(*qstat_directory_, user, Clock::now() + 10s);
    next_qstat_time_ = Clock::now() + kQstatInterval;
  }

  std::vector<std::string> nodes_;
  std::optional<NodeStatus> first_local_status_;
  std::optional<std::string> qstat_directory_;
  Instant next_qstat_time_;
};

int run_top_command(const Arguments& arguments) {
  // What `top` and `show` run on another node. It is not part of the documented interface.
  if (arguments.size() == 2 && arguments[0] == "--query") {
    write_all(STDOUT_FILENO, handle_remote_query(arguments[1]), "stdout");
    return 0;
  }
  std::string format = "table";
  Arguments node_lists;
  po::options_description options("Options");
  options.add_options()  //
      ("nodes", po::value(&node_lists)->value_name("LIST"),
       "query these nodes over ssh, such as n01,n02")  //
      ("format,f", make_format_option(format), "table (the default) or json");
  const auto operands = parse_options(
      arguments,
      "pbsmem top [OPTION...]\n\n"
      "Lists your running jobs, or all for root: those on this node, or else those that qstat\n"
      "finds. On a terminal the table refreshes until you press q.",
      options);
  if (!operands) return 0;
  if (!operands->empty()) {
    throw Error(
        fmt::format("unexpected argument {}; name nodes with --nodes, or use 'pbsmem show ID'",
                    quote_input(operands->front())));
  }

  StatusSource source(node_lists.empty()
                          ? Arguments{}
                          : parse_node_list(fmt::to_string(fmt::join(node_lists, ","))));
  if (format == "table" && isatty(STDOUT_FILENO) != 0 &&
      get_environment_variable("TERM") != "dumb") {
    run_status_screen([&source] { return source.fetch_status(); },
                      source.is_local() ? kLocalRefreshInterval : kRemoteRefreshInterval);
    return 0;
  }
  const auto [nodes, errors] = source.fetch_status();
  for (const std::string& error : errors) print_warning(error);
  if (nodes.empty() && !errors.empty()) return 1;
  write_all(STDOUT_FILENO,
            format == "json" ? serialize_job_statuses(nodes) : render_status_table(nodes, {}, {}),
            "stdout");
  return 0;
}

const Command kTop{"top", "list running jobs with their memory, trend and limits", run_top_command};

}  // namespace
}  // namespace pbsmem::cli
