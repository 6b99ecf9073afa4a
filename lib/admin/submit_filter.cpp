#include "admin/submit_filter.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "admin/file_install.hpp"
#include "base/error.hpp"
#include "base/file.hpp"

namespace pbsmem {
namespace {

std::string read_qsub_config(const std::filesystem::path& path) {
  return path_exists(path) ? read_file(path, 1_MiB) : "";
}

/// Keeps the file's mode, and a symbolic link to it.
void write_qsub_config(const std::filesystem::path& path, std::string_view text) {
  struct stat status{.st_mode = 0644};
  stat(path.c_str(), &status);
  install_file(weakly_canonical(path), text, status.st_mode & 0777);
}

}  // namespace

InstallPlan plan_filter_install(const Installation& installation, const SubmitFilterPaths& paths) {
  // Every user runs these.
  for (const auto& path : {paths.directory, installation.get_cli_path()}) {
    if (const auto violation = check_root_ownership(path)) {
      throw Error(*violation + "; only root may be able to change the submit filter");
    }
  }
  const std::string script = format_submit_filter(paths, installation.get_cli_path());
  InstallPlan plan;
  if (try_read_file(paths.filter, 1_MiB) != script || check_hook_permissions(paths.filter)) {
    plan.push_back({"install " + paths.filter.filename().string(),
                    [=] { install_file(paths.filter, script, 0755); }});
  }
  const std::string old_config = read_qsub_config(paths.config);
  if (const std::string new_config = add_submit_filter_line(old_config, paths);
      new_config != old_config) {
    plan.push_back({fmt::format("add {} to {}", kSubmitFilterKey, paths.config.filename().string()),
                    [=] { write_qsub_config(paths.config, new_config); }});
  }
  return plan;
}

InstallPlan plan_filter_uninstall(const SubmitFilterPaths& paths) {
  const std::string old_config = read_qsub_config(paths.config);
  InstallPlan plan;
  if (const std::string new_config = remove_submit_filter_lines(old_config);
      new_config != old_config) {
    plan.push_back({fmt::format("remove pbsmem's {} from {}", kSubmitFilterKey,
                                paths.config.filename().string()),
                    [=] { write_qsub_config(paths.config, new_config); }});
  }
  if (path_exists(paths.filter)) {
    plan.push_back({"remove " + paths.filter.filename().string(),
                    [=] { std::filesystem::remove(paths.filter); }});
  }
  return plan;
}

}  // namespace pbsmem
