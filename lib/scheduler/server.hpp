// Requests to the scheduler's server. They use the network. Those about a job need its user's uid.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "model/job.hpp"

namespace pbsmem {

/// The stdout of a client such as qstat, if it succeeded before `deadline`. An empty
/// `client_directory` means PATH.
std::optional<std::string> run_client_command(const std::string& client_directory,
                                              std::vector<std::string> argv, Deadline deadline);
/// The same with the job's id as the last argument.
std::optional<std::string> run_job_command(const Job& job, std::vector<std::string> argv,
                                           Deadline deadline);

/// The job's -M addresses. Each is safe in a header and as an argument.
std::vector<std::string> query_mail_recipients(const Job& job, Deadline deadline);

/// The safe addresses in `users`, a list with commas, or else the job's owner at `mail_domain`.
/// None if that is "never". Pure.
std::vector<std::string> parse_mail_recipients(const Job& job, const std::string& users,
                                               const std::string& mail_domain = {});

/// Ends the job on every node. False if the server did not confirm before `deadline`.
bool delete_job(const Job& job, Deadline deadline);

/// The directory of the scheduler's client commands, or empty. Needs root for Torque.
std::string find_client_dir(const Job& job);

}  // namespace pbsmem
