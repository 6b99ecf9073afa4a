// Atomic and durable replacement of a directory entry. The MOM may run a hook at
// any moment, and an empty or partial one requeues every job. Failures throw.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

namespace pbsmem {

/// A file that root owns.
void install_file(const std::filesystem::path& name, std::string_view content, mode_t mode);

void install_symlink(const std::filesystem::path& name, const std::filesystem::path& text);

/// A second name for `existing`, which keeps its inode and so all of its attributes. A link is not
/// followed.
void install_hard_link(const std::filesystem::path& name, const std::filesystem::path& existing);

}  // namespace pbsmem
