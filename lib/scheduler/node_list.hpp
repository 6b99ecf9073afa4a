// The cluster's execution hosts, from the server.
#pragma once

#include <string>
#include <vector>

#include "base/time.hpp"

namespace pbsmem {

/// The hosts that `pbsnodes -a` lists, each once. Throws Error.
std::vector<std::string> query_cluster_nodes(Deadline deadline);

}  // namespace pbsmem
