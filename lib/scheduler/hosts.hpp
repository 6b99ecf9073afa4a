// Which nodes a job has, and how much of each. Pure.
#pragma once

#include <string_view>
#include <vector>

#include "model/job.hpp"

namespace pbsmem {

/// Torque's node file: a line for each core.
std::vector<Host> parse_node_file(std::string_view text);

/// Torque's "a/0-1,4+b/5+b/6". Cores are unknown where they cannot be read.
std::vector<Host> parse_exec_host(std::string_view text);

/// OpenPBS's "a:15002/0*2+b:15002/0" with "(a:ncpus=2:mem=1gb)+(b[0]:ncpus=1+b[1]:mem=1gb)".
std::vector<Host> parse_exec_vnode(std::string_view exec_host, std::string_view exec_vnode);

/// Torque with NUMA support names the boards of host uv "uv-0", "uv-1" and so on.
std::vector<Host> merge_numa_boards(const std::vector<Host>& boards);

/// Gives the job these hosts, if there are any, and `node` its name among them.
void assign_hosts(Job& job, std::vector<Host> hosts);

}  // namespace pbsmem
