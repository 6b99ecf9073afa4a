// The nodes of running jobs, from the server.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace pbsmem {

/// The directory of the scheduler's qstat, or else of any qstat on PATH.
std::optional<std::string> find_qstat_directory();

/// The hosts in the output of `qstat -n -1`, each once, in their first order. Pure.
std::vector<std::string> parse_job_nodes(std::string_view qstat_output);

/// The nodes of the running jobs of `user`, or of all users if it is empty. Throws Error.
std::vector<std::string> query_user_nodes(const std::string& client_directory,
                                          const std::string& user, Deadline deadline);

/// The job's nodes, its first node first; none if the server does not know it as running.
std::vector<std::string> query_job_nodes(const std::string& client_directory,
                                         const std::string& job_id, Deadline deadline);

}  // namespace pbsmem
