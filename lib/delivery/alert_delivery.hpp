// Delivery of an alert to the user of a running job.
#pragma once

#include "config/config.hpp"
#include "model/checkpoint.hpp"

namespace pbsmem {

/// Sends `text` according to `config.alert`, unless another node of the job has sent the same
/// `kind` of alert. Blocks, and logs failures. Only for a single-threaded process.
void deliver_alert(const Checkpoint& checkpoint, const Config& config, std::string_view kind,
                   const std::string& text);

}  // namespace pbsmem
