#include "rpc/sampler_location.hpp"

namespace pbsmem {

std::optional<std::filesystem::path> locate_sampler(const std::filesystem::path& hook,
                                                    const std::filesystem::path& mom_priv) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path resolved_hook = fs::weakly_canonical(hook, error);
  for (const fs::path& candidate :
       {error ? fs::path() : resolved_hook.parent_path() / "sampler", mom_priv / "pbsmem-sampler",
        fs::path(PBSMEM_INSTALLED_SAMPLER)}) {
    if (auto program = fs::canonical(candidate, error); !error) return program;
  }
  return std::nullopt;
}

}  // namespace pbsmem
