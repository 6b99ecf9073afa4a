// pbsmem's own files under one prefix.
#pragma once

#include <filesystem>
#include <string_view>

namespace pbsmem {

struct Installation {
  std::filesystem::path prefix;

  /// The one that the running `pbsmem` command belongs to.
  static Installation find_current_installation();

  std::filesystem::path get_cli_path() const { return prefix / "bin/pbsmem"; }
  std::filesystem::path get_library_directory() const { return prefix / "lib/pbsmem"; }
  std::filesystem::path get_sampler_path() const { return prefix / "libexec/pbsmem/sampler"; }
  /// The program that serves under a name such as "prologue.parallel".
  std::filesystem::path get_hook_path(std::string_view name) const;
};

/// Whether the file, or what it links to, is a hook of any version of pbsmem.
bool is_pbsmem_hook(const std::filesystem::path& file);

/// False if either cannot be read.
bool has_same_content(const std::filesystem::path& one, const std::filesystem::path& other);

}  // namespace pbsmem
