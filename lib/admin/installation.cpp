#include "admin/installation.hpp"

#include "base/file.hpp"
#include "base/text.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxHookSize = 256_MiB;

}  // namespace

Installation Installation::find_current_installation() {
  return {std::filesystem::canonical("/proc/self/exe").parent_path().parent_path()};
}

std::filesystem::path Installation::get_hook_path(std::string_view name) const {
  return get_sampler_path().replace_filename(consume_token(name, '.'));
}

bool is_pbsmem_hook(const std::filesystem::path& file) {
  const auto bytes = try_read_file(file, kMaxHookSize);
  return bytes && bytes->starts_with("\177ELF") && bytes->contains("pbsmem-hook-marker");
}

bool has_same_content(const std::filesystem::path& one, const std::filesystem::path& other) {
  const auto bytes = try_read_file(one, kMaxHookSize);
  return bytes && bytes == try_read_file(other, kMaxHookSize);
}

}  // namespace pbsmem
