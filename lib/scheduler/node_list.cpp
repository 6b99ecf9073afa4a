#include "scheduler/node_list.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/remote.hpp"
#include "base/text.hpp"

namespace pbsmem {

std::vector<std::string> query_cluster_nodes(Deadline deadline) {
  const auto result = run_command({"pbsnodes", "-a"}, deadline);
  if (!result) throw Error("pbsnodes -a timed out");
  if (result->status != 0) {
    throw Error(fmt::format("pbsnodes -a exited with status {}: {}", result->status,
                            trim_whitespace(result->errors)));
  }
  // Names are in column 1 and attributes are indented. OpenPBS also lists vnodes, as node1[0].
  std::vector<std::string_view> names = split_string(result->output, '\n');
  for (std::string_view& name : names) name = name.substr(0, name.find_first_of(" \t["));
  return parse_node_list(fmt::to_string(fmt::join(names, ",")));
}

}  // namespace pbsmem
