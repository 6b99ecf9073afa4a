
#include <fmt/format.h>

#include "admin/doctor.hpp"
#include "admin/site_hook.hpp"
#include "base/command.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "rpc/sampler_location.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRunInstall = "run 'pbsmem install'";

std::optional<DoctorFinding> check_pbsmem_hook(const Installation& installation,
                                               const SiteHook& site) {
  const std::string hook = site.get_mom_path();
  const std::string name = site.get_mom_path().filename();
  if (!fs::exists(hook)) return make_fault(hook + " is missing", kRunInstall);
  if (!is_pbsmem_hook(hook)) {
    return make_fault(hook + " is not pbsmem's",
                      "run 'pbsmem install', which keeps that hook running");
  }
  if (const auto violation = check_hook_permissions(hook)) {
    return make_fault(*violation + ", so the MOM refuses it", kRunInstall);
  }
  if (has_same_content(hook, installation.get_hook_path(
                                 name.starts_with("prologue") ? "epilogue" : "prologue"))) {
    return make_fault(hook + " is the wrong one of pbsmem's two hooks", kRunInstall);
  }
  if (!has_same_content(hook, installation.get_hook_path(name))) {
    return make_warning(fmt::format("{} is stale: it differs from {}", hook,
                                    installation.get_hook_path(name).string()),
                        kRunInstall);
  }
  if (fs::is_symlink(hook) && path_exists(site.get_site_path())) {
    return make_warning(hook + " is a link, so removing pbsmem would stop the site's hook too",
                        "run 'pbsmem install', which makes it a copy");
  }
  return std::nullopt;
}

DoctorFinding check_site_hook(const std::string& hook,
                              const std::vector<PythonHook>& python_hooks) {
  if (const auto violation = check_hook_permissions(hook)) {
    return make_fault(*violation + ", so it is skipped",
                      fmt::format("chown root {0}; chmod u+rx,go-w {0}", hook));
  }
  if (is_pbsmem_hook(hook)) return make_fault(hook + " is pbsmem's own hook", "remove it");
  const std::string script = fs::path(hook).filename();
  const auto names = find_overriding_hooks(script, python_hooks);
  if (names == std::vector<std::string>{"pbsmem"}) {
    return make_fault(hook + " does not run, since OpenPBS runs pbsmem's Python hook instead",
                      "make it a Python hook too, or delete pbsmem's and measure only first nodes");
  }
  if (!names.empty()) {
    return make_warning(fmt::format("{} does not run, since OpenPBS runs {} instead", hook,
                                    fmt::join(names, " and ")),
                        "make it a Python hook too, or remove it");
  }
  return make_success_finding(hook + " runs after pbsmem's");
}

DoctorFinding check_sampler(const fs::path& sampler) {
  if (!fs::exists(sampler)) return make_fault("the hooks find no sampler", kRunInstall);
  const char* remedy = "install pbsmem's files again, as root's, and run 'pbsmem install'";
  if (const auto violation = check_root_ownership(sampler)) {
    return make_fault("the sampler cannot be used: " + *violation, remedy);
  }
  try {
    const auto result = run_command({sampler, "--version"}, Clock::now() + 10s);
    if (!result) throw Error("--version timed out after 10 s");
    if (result->status != 0) throw Error(std::string(trim_whitespace(result->errors)));
  } catch (const Error& error) {
    return make_fault(fmt::format("{} does not start: {}", sampler.string(), error.what()), remedy);
  }
  return make_success_finding("the sampler starts: " + fs::canonical(sampler).string());
}

}  // namespace

DoctorFindings check_hooks(const Installation& installation, const MomPriv& mom,
                           const std::vector<PythonHook>& python_hooks) {
  DoctorFindings findings;
  if (const auto violation = check_root_ownership(
          path_exists(mom.get_site_directory()) ? mom.get_site_directory() : mom.path)) {
    findings.push_back(make_fault(*violation, "make it root's, and writable by root alone"));
  }
  for (const std::string& name : mom.get_hook_names()) {
    if (const auto finding = check_pbsmem_hook(installation, {mom, name}))
      findings.push_back(*finding);
  }
  if (findings.empty()) {
    findings.push_back(make_success_finding(
        fmt::format("installed for {}{}", mom.format_description(),
                    has_pbsmem_hook(python_hooks) ? ", with the Python hook" : "")));
  }
  for (const std::string& name : mom.get_hook_names()) {
    const fs::path site = mom.get_site_directory() / name;
    if (path_exists(site)) findings.push_back(check_site_hook(site, python_hooks));
  }
  findings.push_back(check_sampler(locate_sampler(mom.path / "prologue", mom.path).value_or("")));
  return findings;
}

}  // namespace pbsmem
