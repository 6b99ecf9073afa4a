// Where the sampler's executable is.
#pragma once

#include <filesystem>
#include <optional>

namespace pbsmem {

/// The canonical path of the first that exists: `sampler` beside the resolved `hook`,
/// `mom_priv`/pbsmem-sampler, and the path under the installation prefix.
std::optional<std::filesystem::path> locate_sampler(const std::filesystem::path& hook,
                                                    const std::filesystem::path& mom_priv);

}  // namespace pbsmem
