#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <thread>

#include "admin/plan.hpp"
#include "admin/site_hook.hpp"
#include "base/file.hpp"
#include "base/time.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

bool is_any_hook_running(const std::vector<Fd>& programs) {
  for (const auto& process : fs::directory_iterator("/proc")) {
    // Not by inode: stat() on each executable can block on an unresponsive mount.
    std::error_code ignored_error;
    const fs::path running = fs::read_symlink(process.path() / "exe", ignored_error);
    if (std::ranges::any_of(programs, [&](const Fd& program) {
          return running == fs::read_symlink(fmt::format("/proc/self/fd/{}", program.get()));
        })) {
      return true;
    }
  }
  return false;
}

/// A hook that began before it was replaced has yet to run the site's from site/.
void wait_for_hooks(const std::vector<Fd>& programs) {
  const Deadline deadline = Clock::now() + 20s;
  while (is_any_hook_running(programs) && Clock::now() < deadline)
    std::this_thread::sleep_for(50ms);
  // A script is opened by its interpreter only after the exec.
  std::this_thread::sleep_for(250ms);
}

void remove_site_directory(const fs::path& site) {
  if (try_read_file(site / "README", 4_KiB) != kSiteReadme) return;
  fs::remove(site / "README");
  if (fs::is_empty(site)) fs::remove(site);
}

}  // namespace

InstallPlan plan_uninstall(const MomPriv& mom) {
  // The reverse of install's order: prologues first, and a link after what it may lead to.
  std::vector<std::string> names = mom.get_hook_names();
  std::ranges::reverse(names);
  std::stable_partition(names.begin(), names.end(), [&](auto& name) {
    return !fs::is_symlink(mom.get_site_directory() / name);
  });

  const bool installed = path_exists(mom.get_sampler_link());
  const auto programs = std::make_shared<std::vector<Fd>>();
  std::vector<SiteHook> restored;
  InstallPlan plan;
  for (const std::string& name : names) {
    const SiteHook site(mom, name);
    const bool is_pbsmem = is_pbsmem_hook(site.get_mom_path());
    if (is_pbsmem) programs->push_back(open_file(site.get_mom_path(), O_PATH));
    if (!path_exists(site.get_site_path())) {
      if (is_pbsmem)
        plan.push_back({"remove " + name, [site] { fs::remove(site.get_mom_path()); }});
    } else if (is_pbsmem || (installed && !path_exists(site.get_mom_path()))) {
      plan.push_back(
          {fmt::format("restore {0} from site/{0}", name), [site] { site.restore_site_hook(); }});
      restored.push_back(site);
    } else if (installed && has_same_content(site.get_mom_path(), site.get_site_path())) {
      restored.push_back(site);
    }
  }
  if (!restored.empty() || (installed && path_exists(mom.get_site_directory() / "README"))) {
    plan.push_back({"clear the restored hooks from site/", [=] {
                      wait_for_hooks(*programs);
                      for (const SiteHook& site : restored) site.remove_site_hook();
                      remove_site_directory(mom.get_site_directory());
                    }});
  }
  if (installed)
    plan.push_back({"remove pbsmem-sampler", [=] { fs::remove(mom.get_sampler_link()); }});
  return plan;
}

}  // namespace pbsmem
