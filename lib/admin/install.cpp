#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

#include "admin/file_install.hpp"
#include "admin/plan.hpp"
#include "admin/site_hook.hpp"
#include "base/error.hpp"
#include "base/file.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

/// Root executes these files, so only root may be able to modify them.
void check_installation(const Installation& from) {
  std::vector<fs::path> files{from.get_hook_path("prologue"), from.get_hook_path("epilogue"),
                              from.get_sampler_path()};
  for (const auto& library : fs::directory_iterator(from.get_library_directory()))
    files.push_back(library);
  for (const fs::path& file : files) {
    if (!fs::exists(file)) throw Error(file.string() + " is missing; install pbsmem's files again");
    if (const auto violation = check_root_ownership(file)) {
      throw Error(fmt::format("{}, and root would run {}; put pbsmem where only root can write",
                              *violation, file.string()));
    }
  }
}

void check_mom_priv(const MomPriv& mom) {
  if (const auto violation = check_root_ownership(
          path_exists(mom.get_site_directory()) ? mom.get_site_directory() : mom.path)) {
    throw Error(*violation + "; only root may be able to change the hooks");
  }
  if (path_exists(mom.get_site_directory()) &&
      !fs::is_directory(fs::symlink_status(mom.get_site_directory()))) {
    throw Error(mom.get_site_directory().string() +
                " is not a directory, and pbsmem needs that name for one");
  }
  if (struct statvfs mount{};
      statvfs(mom.path.c_str(), &mount) == 0 && (mount.f_flag & ST_NOEXEC) != 0) {
    throw Error(mom.path.string() + " is mounted noexec, so a hook in it would fail every job");
  }
}

void check_links(const SiteHook& hook, bool moving) {
  if (!hook.is_linked_through_replaced_hook(moving)) return;
  throw Error(hook.get_mom_path().string() +
              " links through a hook that pbsmem replaces; make it a copy of the script");
}

void check_sourced_hooks(const MomPriv& mom, const std::string& name, bool force) {
  const auto line = find_sourced_hook(try_read_file(mom.path / name, 1_MiB).value_or(""), mom);
  if (!line || force) return;
  throw Error(fmt::format(
      "{}:{}: the script sources a hook that would become a program; move what they share to "
      "a file of another name, or pass --force if it will still work",
      (mom.path / name).string(), *line));
}

void validate_hook_move(const SiteHook& hook, bool force) {
  if (const auto violation = check_hook_permissions(hook.get_mom_path())) {
    throw Error(*violation + ", so pbsmem would not run it; fix or remove that hook first");
  }
  check_links(hook, true);
  const auto line = find_own_directory_use(try_read_file(hook.get_mom_path(), 1_MiB).value_or(""));
  if (line && !force) {
    throw Error(fmt::format(
        "{}:{}: the script uses its own directory, which would become {}; write the path out in "
        "full, or pass --force if it will still work",
        hook.get_mom_path().string(), *line, hook.get_site_path().parent_path().string()));
  }
}

bool is_hook_up_to_date(const fs::path& hook, const fs::path& original) {
  return !fs::is_symlink(hook) && !check_hook_permissions(hook) && has_same_content(hook, original);
}

InstallStep make_site_step(const MomPriv& mom) {
  return {"create site/", [site = mom.get_site_directory()] {
            if (mkdir(site.c_str(), 0755) != 0) throw_errno(site);
            install_file(site / "README", kSiteReadme, 0644);
          }};
}

InstallStep make_copy_step(std::string_view verb, const SiteHook& hook, const Installation& from) {
  const std::string name = hook.get_mom_path().filename();
  return {fmt::format("{} {}", verb, name),
          [to = hook.get_mom_path(), original = from.get_hook_path(name)] {
            install_file(to, read_file(original, 256_MiB), 0755);
          }};
}

/// Configuration management has overwritten pbsmem's hook with a script that differs from the one
/// in site/. Adds a step that saves the older of the two, and returns whether site/ has the newer.
bool plan_backup(const SiteHook& hook, const MomPriv& mom, InstallPlan& plan) {
  if (!path_exists(mom.get_sampler_link())) {
    throw Error(fmt::format("{} and {} are two different hooks of the site's; keep one of them",
                            hook.get_mom_path().string(), hook.get_site_path().string()));
  }
  std::error_code dangling;
  const bool keeps_chained = !check_hook_permissions(hook.get_site_path()) &&
                             fs::last_write_time(hook.get_site_path()) >
                                 fs::last_write_time(hook.get_mom_path(), dangling);
  const fs::path older = keeps_chained ? hook.get_mom_path() : hook.get_site_path();
  fs::path backup = hook.get_site_path() += ".old";
  for (int index = 2; path_exists(backup) && !has_same_content(backup, older); ++index) {
    backup = hook.get_site_path() += fmt::format(".old.{}", index);
  }
  const auto get_relative = [&mom](const fs::path& path) {
    return path.lexically_relative(mom.path).string();
  };
  plan.push_back(
      {fmt::format("save {} as {}, since {} is newer", get_relative(older), get_relative(backup),
                   get_relative(keeps_chained ? hook.get_site_path() : hook.get_mom_path())),
       [=] { install_hard_link(backup, older); }});
  return keeps_chained;
}

}  // namespace

InstallPlan plan_install(const Installation& from, const MomPriv& mom, bool force) {
  check_installation(from);
  check_mom_priv(mom);
  for (const char* name : {"prologue.user", "prologue.user.parallel", "epilogue.user",
                           "epilogue.user.parallel", "epilogue.precancel"}) {
    check_links({mom, name}, false);
    check_sourced_hooks(mom, name, force);
  }

  // A link is replaced before the hook that it may lead to.
  std::vector<std::string> names = mom.get_hook_names();
  std::stable_partition(names.begin(), names.end(),
                        [&](auto& name) { return fs::is_symlink(mom.path / name); });

  InstallPlan moves;
  InstallPlan copies;
  for (const std::string& name : names) {
    const SiteHook site(mom, name);
    const bool is_pbsmem = is_pbsmem_hook(site.get_mom_path());
    if (!is_pbsmem && path_exists(site.get_mom_path())) {
      if (path_exists(site.get_site_path()) &&
          !has_same_content(site.get_mom_path(), site.get_site_path())) {
        const bool keeps_chained = plan_backup(site, mom, moves);
        if (keeps_chained) {
          copies.push_back(make_copy_step("install", site, from));
          continue;
        }
      }
      validate_hook_move(site, force);
      check_sourced_hooks(mom, name, force);
      moves.push_back({fmt::format("move {0} to site/{0}, to run after pbsmem's", name),
                       [site] { site.link_hook_to_site_path(); }});
    } else if (!is_pbsmem && path_exists(site.get_site_path()) &&
               !path_exists(mom.get_sampler_link())) {
      throw Error(fmt::format("{} does not run now and would start to; remove it, or move it to {}",
                              site.get_site_path().string(), site.get_mom_path().string()));
    }
    if (is_hook_up_to_date(site.get_mom_path(), from.get_hook_path(name))) continue;
    copies.push_back(make_copy_step(is_pbsmem ? "update" : "install", site, from));
  }

  InstallPlan plan;
  if (std::error_code none;
      fs::read_symlink(mom.get_sampler_link(), none) != from.get_sampler_path()) {
    plan.push_back({"link pbsmem-sampler to " + from.get_sampler_path().string(),
                    [=] { install_symlink(mom.get_sampler_link(), from.get_sampler_path()); }});
  }
  if (!moves.empty() && !path_exists(mom.get_site_directory())) plan.push_back(make_site_step(mom));
  plan.append_range(moves);
  plan.append_range(copies);
  return plan;
}

}  // namespace pbsmem
