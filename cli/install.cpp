// pbsmem install and uninstall.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include "admin/doctor.hpp"
#include "admin/plan.hpp"
#include "admin/submit_filter.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "cli/install_options.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem::cli {
namespace {

void execute_plan(const InstallPlan& plan, std::string_view title, bool dry_run) {
  fmt::print("{}:\n", sanitize_ascii(title));
  for (const InstallStep& step : plan) {
    if (!dry_run) step.execute();
    fmt::print("  {}{}\n", dry_run ? "would " : "", sanitize_ascii(step.description));
  }
  if (plan.empty()) fmt::print("  nothing to do\n");
}

int run_plan_command(const Arguments& arguments, std::string_view name,
                     po::options_description& options,
                     const std::function<InstallPlan(const MomPriv&)>& make_plan) {
  bool dry_run = false;
  bool is_filter = false;
  options.add_options()("submit-filter", po::bool_switch(&is_filter),
                        "the filter for Torque's qsub, in place of the hooks");
  options.add_options()("dry-run,n", po::bool_switch(&dry_run),
                        "show the steps and change nothing");
  const auto given = parse_mom_priv_option(arguments, name, options);
  if (!given) return 0;
  require_root(name);
  if (is_filter) {
    const auto paths = find_submit_filter_paths(*given);
    execute_plan(name == "install"
                     ? plan_filter_install(Installation::find_current_installation(), paths)
                     : plan_filter_uninstall(paths),
                 fmt::format("{} in {}",
                             get_adapter(get_submit_filter_scheduler()).get_traits().display_name,
                             paths.directory.string()),
                 dry_run);
    return 0;
  }

  const MomPriv mom = MomPriv::find_directory(*given);
  const Fd lock = open_file(mom.path, O_RDONLY);
  if (flock(lock.get(), LOCK_EX) != 0) throw_errno(mom.path);
  InstallPlan plan = make_plan(mom);
  if (name == "uninstall") {
    plan.append_range(plan_filter_uninstall(get_submit_filter_paths(mom.path.parent_path())));
  }
  execute_plan(plan, mom.format_description(), dry_run);
  if (name == "install" && !dry_run) fmt::print("'pbsmem doctor' checks the node.\n");
  if (name == "uninstall" && has_pbsmem_hook(read_enabled_python_hooks(mom))) {
    fmt::print("pbsmem's Python hook is still on; on the server: qmgr -c 'delete hook pbsmem'\n");
  }
  return 0;
}

int run_install_command(const Arguments& arguments) {
  bool force = false;
  po::options_description options("Options");
  options.add_options()("force", po::bool_switch(&force),
                        "move a site's script even if it uses its own directory");
  return run_plan_command(arguments, "install", options, [&](const MomPriv& mom) {
    return plan_install(Installation::find_current_installation(), mom, force);
  });
}

int run_uninstall_command(const Arguments& arguments) {
  po::options_description options("Options");
  return run_plan_command(arguments, "uninstall", options, plan_uninstall);
}

const Command kInstall{"install", "put the hooks in this node's mom_priv", run_install_command};
const Command kUninstall{"uninstall", "take the hooks out and restore the site's own",
                         run_uninstall_command};

}  // namespace
}  // namespace pbsmem::cli
