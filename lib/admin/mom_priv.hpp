// The MOM's private directory, and pbsmem's names in it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "model/request.hpp"

namespace pbsmem {

struct MomPriv {
  std::filesystem::path path;  ///< with no link in it
  Scheduler scheduler{};

  /// `given`, or if that is empty this node's: by PBS_HOME, the running pbs_mom, pbs.conf and the
  /// default paths, in that order. Throws Error if there is none, or a choice.
  static MomPriv find_directory(const std::filesystem::path& given);

  /// The hooks that pbsmem replaces.
  std::vector<std::string> get_hook_names() const;
  /// Where the site's own hooks go.
  std::filesystem::path get_site_directory() const { return path / "site"; }
  /// How a copied hook finds the sampler.
  std::filesystem::path get_sampler_link() const { return path / "pbsmem-sampler"; }
  /// "Torque in /var/spool/torque/mom_priv".
  std::string format_description() const;
};

}  // namespace pbsmem
