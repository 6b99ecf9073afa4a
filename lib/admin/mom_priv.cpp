#include "admin/mom_priv.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "admin/installation.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/site.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

using PathList = std::vector<fs::path>;

PathList get_environment_mom_priv() {
  const char* home = std::getenv("PBS_HOME");
  return home != nullptr ? PathList{fs::path(home) / "mom_priv"} : PathList{};
}

/// pbs_mom works in its mom_priv. Any user can give a process that name, so it must be root's.
PathList find_running_mom_priv() {
  PathList paths;
  for (const auto& process : fs::directory_iterator("/proc")) {
    struct stat info{};
    if (try_read_file(process.path() / "comm", 1_KiB) != "pbs_mom\n") continue;
    if (stat(process.path().c_str(), &info) != 0 || info.st_uid != 0) continue;
    std::error_code ignored_error;
    const fs::path cwd = fs::read_symlink(process.path() / "cwd", ignored_error);
    // In a container's process the same name means another directory.
    if (cwd.filename() == "mom_priv" &&
        fs::equivalent(cwd, process.path() / "cwd", ignored_error)) {
      paths.push_back(cwd);
    }
  }
  return paths;
}

fs::path search_for_mom_priv() {
  for (const auto source :
       {get_environment_mom_priv, find_running_mom_priv, list_mom_priv_candidates}) {
    std::set<std::string> found;
    for (const fs::path& directory : source()) {
      if (std::error_code closed; fs::is_directory(directory, closed)) {
        found.insert(fs::canonical(directory));
      }
    }
    if (found.size() == 1) return *found.begin();
    if (found.size() > 1) {
      throw Error(fmt::format("this node has several MOMs ({}); choose one with --mom-priv DIR",
                              fmt::join(found, ", ")));
    }
  }
  throw Error("found no Torque or OpenPBS MOM on this node; name its directory: --mom-priv DIR");
}

}  // namespace

MomPriv MomPriv::find_directory(const fs::path& given) {
  const fs::path directory = given.empty() ? search_for_mom_priv() : given;
  std::error_code failure;
  const fs::path path = fs::canonical(directory, failure);
  if (failure) throw Error(fmt::format("{}: {}", directory.string(), failure.message()));
  if (!fs::is_directory(path)) throw Error(path.string() + " is not a directory");
  if (fs::is_directory(path / "mom_priv")) {
    throw Error(
        fmt::format("{0} is the scheduler's home; use --mom-priv {0}/mom_priv", path.string()));
  }
  return {path, detect_mom_scheduler(path)};
}

std::vector<std::string> MomPriv::get_hook_names() const {
  const auto standard_names = get_adapter(scheduler).get_traits().hook_names;
  std::vector<std::string> names = list_hook_names(scheduler, path);
  std::vector<std::pair<std::string, std::string>> scripts;
  for (const std::string& name : names) {
    for (const fs::path& directory : {path, get_site_directory()}) {
      auto text = try_read_file(directory / name, 1_MiB);
      if (text && text->starts_with("#!")) scripts.emplace_back(name, *std::move(text));
    }
  }
  // A script that another hook runs, such as prologue.common, is not a job type's hook. Replacing
  // it would run pbsmem twice for one job.
  std::erase_if(names, [&](const std::string& name) {
    return !std::ranges::contains(standard_names, name) && !is_pbsmem_hook(path / name) &&
           std::ranges::any_of(scripts, [&name](const auto& script) {
             return script.first != name && script.second.contains(name);
           });
  });
  return names;
}

std::string MomPriv::format_description() const {
  return fmt::format("{} in {}", get_adapter(scheduler).get_traits().display_name, path.string());
}

}  // namespace pbsmem
