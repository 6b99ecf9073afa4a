// Checks of one node. They need root, and modify no file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "admin/installation.hpp"
#include "admin/mom_priv.hpp"
#include "config/config.hpp"
#include "kernel/features.hpp"
#include "scheduler/mom.hpp"

namespace pbsmem {

struct DoctorFinding {
  /// A fault harms jobs, loses records or stops pbsmem from doing what it is set to do.
  enum class Level { ok, warning, fault };

  Level level = Level::ok;
  std::string text;
  std::string remedy;
};

inline DoctorFinding make_success_finding(std::string text) {
  return {DoctorFinding::Level::ok, std::move(text), {}};
}
inline DoctorFinding make_warning(std::string text, std::string remedy) {
  return {DoctorFinding::Level::warning, std::move(text), std::move(remedy)};
}
inline DoctorFinding make_fault(std::string text, std::string remedy) {
  return {DoctorFinding::Level::fault, std::move(text), std::move(remedy)};
}

using DoctorFindings = std::vector<DoctorFinding>;

struct CheckResult {
  std::string subject;
  DoctorFindings findings;
};

/// Runs every check below. `mom_priv` is as for MomPriv::find_directory.
std::vector<CheckResult> run_node_checks(const Installation& installation,
                                         const std::filesystem::path& mom_priv);

/// An enabled OpenPBS Python hook, as the MOM stores it.
struct PythonHook {
  std::string name;
  std::vector<std::string> events;
};
std::vector<PythonHook> read_enabled_python_hooks(const MomPriv& mom);
/// Whether pbsmem's own is among them.
bool has_pbsmem_hook(const std::vector<PythonHook>& hooks);
/// The names of those that stop OpenPBS from running the script "prologue" or "epilogue".
std::vector<std::string> find_overriding_hooks(const std::string& script,
                                               const std::vector<PythonHook>& hooks);

DoctorFindings check_hooks(const Installation& installation, const MomPriv& mom,
                           const std::vector<PythonHook>& python_hooks);
/// `configs` is ConfigFile::resolve_all_configs for this node.
DoctorFindings check_scheduler(Scheduler scheduler, const MomConfig& mom,
                               const std::vector<PythonHook>& hooks,
                               const std::vector<Config>& configs);
DoctorFindings check_storage(const std::vector<Config>& configs);
DoctorFindings check_mailer(const std::vector<Config>& configs);
DoctorFindings check_kernel(const KernelFeatures& features, bool process_events);
DoctorFindings check_tracing(const std::vector<Config>& configs, bool has_process_events);
/// Whether jobs are measured in a cgroup, and if not, why.
DoctorFindings check_accounting(std::optional<pid_t> mom_pid, const std::vector<Config>& configs);
/// Runs a job of known size through `pbsmem run`.
DoctorFindings check_measurement(const Installation& installation);

}  // namespace pbsmem
