#include "admin/doctor.hpp"

#include <algorithm>
#include <functional>
#include <optional>

#include "base/environment.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "kernel/events.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

/// Hooks get their environment from the MOM's pbs_environment, not from the admin's shell.
fs::path find_hook_config_path(const MomPriv& mom) {
  constexpr std::string_view kAssignment = "PBSMEM_CONFIG=";
  const std::string text =
      try_read_file(mom.path.parent_path() / "pbs_environment", 1_MiB).value_or("");
  for (const std::string_view line : split_string(text, '\n')) {
    if (line.starts_with(kAssignment)) return trim_whitespace(line.substr(kAssignment.size()));
  }
  return ConfigFile::get_default_path();
}

DoctorFindings check_config(const fs::path& path, const ConfigFile& file,
                            const std::vector<Config>& configs) {
  DoctorFindings findings;
  for (const std::string& problem : file.get_errors()) {
    findings.push_back(make_fault(problem, "correct it; until then the policy kills nothing"));
  }
  if (!configs.front().enabled) {
    findings.push_back(make_warning("pbsmem is disabled on this node", "set enabled = yes"));
  }
  if (std::ranges::any_of(configs, [](const Config& config) {
        return config.policy == PolicyMode::kill && config.policy_basis == PolicyBasis::cores &&
               !config.ram_per_core;
      })) {
    findings.push_back(make_warning("policy = kill only warns while ram_per_core is auto",
                                    "set ram_per_core to a size, such as 2gb"));
  }
  if (findings.empty()) {
    findings.push_back(make_success_finding(
        path.string() + (fs::exists(path) ? " is valid" : " is absent, so the defaults apply")));
  }
  return findings;
}

}  // namespace

std::vector<CheckResult> run_node_checks(const Installation& installation,
                                         const fs::path& mom_priv) {
  std::vector<CheckResult> all;
  // A check that throws must not hide the others.
  const auto run_check = [&](const char* subject, const std::function<DoctorFindings()>& check) {
    try {
      all.push_back({subject, check()});
    } catch (const std::exception& error) {
      all.push_back({subject, {make_fault(error.what(), "")}});
    }
  };

  std::optional<MomPriv> mom;
  std::vector<PythonHook> python_hooks;
  run_check("hooks", [&] {
    mom = MomPriv::find_directory(mom_priv);
    python_hooks = read_enabled_python_hooks(*mom);
    return check_hooks(installation, *mom, python_hooks);
  });

  const MomConfig mom_config = mom ? read_mom_config(mom->path) : MomConfig{};
  const fs::path path = mom ? find_hook_config_path(*mom) : ConfigFile::get_default_path();
  const ConfigFile file = ConfigFile::load_file(path);
  const std::vector<Config> configs =
      file.resolve_all_configs(mom_config.host.empty() ? get_host_name() : mom_config.host);
  if (mom) {
    run_check("scheduler",
              [&] { return check_scheduler(mom->scheduler, mom_config, python_hooks, configs); });
  }
  run_check("config", [&] { return check_config(path, file, configs); });
  run_check("storage", [&] { return check_storage(configs); });
  run_check("mail", [&] { return check_mailer(configs); });
  const bool has_process_events = ProcessEventSource::open_sockets().has_value();
  run_check("kernel",
            [&] { return check_kernel(KernelFeatures::detect_features(), has_process_events); });
  if (mom) {
    run_check("accounting", [&] { return check_accounting(read_mom_pid(mom->path), configs); });
  }
  run_check("tracing", [&] { return check_tracing(configs, has_process_events); });
  run_check("measuring", [&] { return check_measurement(installation); });
  return all;
}

}  // namespace pbsmem
