// Which scheduler is installed; declared in site.hpp.
#include <unistd.h>

#include "base/command.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/site.hpp"

namespace pbsmem {
namespace {

/// Grid Engine and Slurm also ship a qsub, so a command of the scheduler's own must be beside it.
std::optional<SchedulerInstallation> identify_clients(const std::filesystem::path& directory) {
  std::error_code error;
  const auto qsub = std::filesystem::canonical(directory / "qsub", error);
  if (error || !directory.is_absolute()) return std::nullopt;
  for (const std::filesystem::path& parent : {qsub.parent_path(), directory}) {
    if (path_exists(parent / "pbs_rsub")) return SchedulerInstallation{Scheduler::openpbs, parent};
    if (path_exists(parent / "qchkpt") || path_exists(parent / "pbs_track")) {
      return SchedulerInstallation{Scheduler::torque, parent};
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SchedulerInstallation> detect_installation() {
  const std::string path = get_environment_variable("PATH");
  for (const std::string_view directory : split_string(path, ':')) {
    if (auto installation = identify_clients(directory)) return installation;
  }
  const std::string prefix = get_adapter(Scheduler::openpbs).read_install_prefix();
  if (prefix.empty()) return std::nullopt;
  return SchedulerInstallation{Scheduler::openpbs, prefix + "/bin"};
}

std::optional<bool> query_first_directive_wins(const SchedulerInstallation& installation,
                                               Deadline deadline) {
  if (get_adapter(installation.scheduler).get_traits().first_directive_wins) return true;
  try {
    const auto result =
        run_command({installation.client_directory + "/qsub", "--version"}, deadline);
    if (!result) return std::nullopt;
    // "version: 2.5.13". Torque 4 rewrote qsub's handling of attributes.
    const std::string text = result->output + result->errors;
    const std::size_t start = text.find_first_of("0123456789");
    if (start == std::string::npos) return std::nullopt;
    return parse_number<int>(text.substr(start, text.find('.', start) - start))
        .transform([](int major_version) { return major_version < 4; });
  } catch (const Error&) {
    return std::nullopt;
  }
}

Scheduler detect_mom_scheduler(const std::filesystem::path& mom_priv) {
  std::error_code error;
  return std::filesystem::is_directory(mom_priv / "hooks", error) ? Scheduler::openpbs
                                                                  : Scheduler::torque;
}

std::vector<std::filesystem::path> list_mom_priv_candidates() {
  for (const char* name : {"PBS_MOM_HOME", "PBS_HOME"}) {
    const std::filesystem::path home = read_openpbs_setting(name);
    if (!home.empty() && path_exists(home / "mom_priv")) return {home / "mom_priv"};
  }
  return {"/var/spool/torque/mom_priv", "/var/lib/torque/mom_priv", "/var/spool/pbs/mom_priv",
          "/var/spool/PBS/mom_priv", "/usr/spool/PBS/mom_priv"};
}

}  // namespace pbsmem
