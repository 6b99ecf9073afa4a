// The files that the sampler polls. Reading them can block, so it happens on a pool thread.
#pragma once

#include <memory>

#include "config/config.hpp"
#include "store/checkpoint_store.hpp"
#include "store/spool.hpp"

namespace pbsmem {

struct SamplerPaths {
  std::filesystem::path program;
  std::filesystem::path config_file;
};

struct FileStatus {
  /// A version changes when its file is modified or replaced, and is empty if that is missing.
  std::string config_version;
  std::shared_ptr<const ConfigFile> config_file;
  std::string program_version;
  ino_t socket_inode = 0;  ///< a bound socket's inode is not reused; 0 if the file is missing
  std::size_t spooled_line_count = 0;
  std::optional<SpoolStatus> spool;  ///< read only while the sampler is idle
};

/// Reuses `previous.config_file` if its version is unchanged.
FileStatus read_file_status(const SamplerPaths& paths, const CheckpointStore& store,
                            const FileStatus& previous);

}  // namespace pbsmem
