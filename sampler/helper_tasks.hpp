// Execution of helper tasks, each in a process that the supervisor forks.
#pragma once

#include "sampler/context.hpp"
#include "sampler/file_status.hpp"

namespace pbsmem {

std::string encode_helper_task(const HelperTask& task);
HelperTask decode_helper_task(std::string_view bytes);

/// Throws Error.
void run_helper_task(const HelperTask& task, const CheckpointStore& store,
                     const SamplerPaths& paths, const SamplerTimeouts& timeouts);

}  // namespace pbsmem
