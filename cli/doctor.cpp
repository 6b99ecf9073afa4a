// pbsmem doctor.
#include "admin/doctor.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "admin/doctor_report.hpp"
#include "base/environment.hpp"
#include "base/remote.hpp"
#include "cli/command.hpp"
#include "cli/install_options.hpp"
#include "scheduler/node_list.hpp"

namespace pbsmem::cli {
namespace {

/// The value of --nodes without a list. It is not a valid host name.
constexpr const char* kAllNodes = "*";

std::vector<std::string> resolve_node_list(const std::string& list) {
  return list == kAllNodes ? query_cluster_nodes(Clock::now() + 1min) : parse_node_list(list);
}

int run_doctor_command(const Arguments& arguments) {
  bool quiet = false;
  bool lists_nodes = false;
  std::string format = "text";
  std::optional<std::string> node_list;
  po::options_description options("Options");
  options.add_options()                                                                           //
      ("quiet,q", po::bool_switch(&quiet), "print only faults")                                   //
      ("format", make_format_option(format), "text or json")                                      //
      ("list-nodes", po::bool_switch(&lists_nodes), "only print the names that --nodes selects")  //
      ("nodes",
       po::value<std::string>()
           ->value_name("LIST")
           ->implicit_value(kAllNodes, "")
           ->notifier([&](const std::string& list) { node_list = list; }),
       "check these nodes over ssh (default: all that pbsnodes lists)");
  const auto mom_priv = parse_mom_priv_option(arguments, "doctor", options);
  if (!mom_priv) return 0;
  if (lists_nodes) {
    fmt::print("{}\n", fmt::join(resolve_node_list(node_list.value_or(kAllNodes)), "\n"));
    return 0;
  }

  const Installation installation = Installation::find_current_installation();
  std::vector<NodeCheckResults> nodes;
  if (node_list) {
    nodes = run_remote_checks(installation, resolve_node_list(*node_list), *mom_priv);
  } else {
    require_root("doctor");
    nodes = {{get_host_name(), run_node_checks(installation, *mom_priv)}};
  }
  if (quiet) std::ranges::for_each(nodes, retain_fault_findings);

  const auto faulty_count = std::ranges::count_if(nodes, &NodeCheckResults::has_fault);
  if (format == "json") {
    fmt::print("{}", render_checks_json(nodes));
  } else {
    for (const NodeCheckResults& node : nodes) {
      fmt::print("{}", render_checks_text(node, node_list ? node.node + ": " : ""));
    }
    if (node_list && !quiet)
      fmt::print("Nodes with a fault: {} of {}\n", faulty_count, nodes.size());
  }
  return faulty_count > 0 ? 1 : 0;
}

const Command kDoctor{"doctor", "check this node or others, and say how to fix each fault",
                      run_doctor_command};

}  // namespace
}  // namespace pbsmem::cli
