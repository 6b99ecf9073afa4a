// How a prologue, or a sampler that is being replaced, executes the sampler.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// The sampler inherits the listening socket as this descriptor.
constexpr int kListenerFd = 3;

/// Async-signal-safe. Returns only on failure, with errno set.
inline void exec_sampler(const std::filesystem::path& program, const CheckpointStore& store) {
  fcntl(kListenerFd, F_SETFD, 0);
  execl(program.c_str(), "pbsmem-sampler", store.get_path().c_str(), nullptr);
}

}  // namespace pbsmem
