// Converts a job and its measurement to an undiagnosed record.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace pbsmem {

/// This node's hardware, and the policy's RAM per core.
MachineInfo read_machine_info(const Config& config);

/// The value of PBSMEM_SIZE or --size, if it is a positive number.
std::optional<double> parse_problem_size(std::string_view text);

/// The record has an entry for each of the job's nodes. Only the local one is `reported`.
struct RecordBuilder {
  RecordBuilder(const Job& job, const Config& config, Measurement measurement);
  /// Includes the checkpoint's breach and planned limits.
  RecordBuilder(const Checkpoint& checkpoint, const Config& config);
  NodeReport& get_local_node() { return record.nodes[node_index]; }

  Record record;
  std::size_t node_index = 0;  ///< of the local node
};

}  // namespace pbsmem
