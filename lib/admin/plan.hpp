// What `install` and `uninstall` do, computed in full before anything changes. After any step
// jobs run and so do the site's hooks, and a plan that was interrupted can be computed again.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "admin/installation.hpp"
#include "admin/mom_priv.hpp"

namespace pbsmem {

struct InstallStep {
  std::string description;  ///< a command, with names relative to mom_priv: "remove prologue"
  std::function<void()> execute;
};

/// Empty if there is nothing to do.
using InstallPlan = std::vector<InstallStep>;

/// Throws Error, naming the remedy, where installing could harm jobs or lose a hook of the site's.
/// `force` moves a script even if it seems to depend on its directory.
InstallPlan plan_install(const Installation& from, const MomPriv& mom, bool force);

InstallPlan plan_uninstall(const MomPriv& mom);

/// site/README. It also marks a site/ that `install` made, and that `uninstall` may remove.
constexpr std::string_view kSiteReadme =
    "These are the site's own hooks. pbsmem's hook of the same name, one directory up, ends by\n"
    "running each. Edit or add them here; 'pbsmem uninstall' moves them back.\n";

}  // namespace pbsmem
