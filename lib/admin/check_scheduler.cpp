
#include <fmt/format.h>

#include <algorithm>

#include "admin/doctor.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

std::vector<std::string> get_directive_values(const MomConfig& mom, const std::string& name) {
  const auto found = mom.directives.find(name);
  return found == mom.directives.end() ? std::vector<std::string>{} : found->second;
}

std::optional<int> get_directive_seconds(const MomConfig& mom, const std::string& name) {
  const auto values = get_directive_values(mom, name);
  return values.empty() ? std::nullopt : parse_number<int>(values.back());
}

void check_python_hooks(const std::vector<PythonHook>& hooks, DoctorFindings& findings) {
  if (has_pbsmem_hook(hooks)) return;
  const char* remedy =
      "add pbsmem's Python hook on the server, which stops any scripts in site/; see "
      "pbsmem-hooks(8)";
  for (const char* script : {"prologue", "epilogue"}) {
    for (const std::string& name : find_overriding_hooks(script, hooks)) {
      findings.push_back(make_fault(
          fmt::format("the hook {} stops OpenPBS from running mom_priv/{}", name, script), remedy));
    }
  }
  if (findings.empty()) {
    findings.push_back(make_warning("only a job's first node is measured", remedy));
  }
}

}  // namespace

std::vector<PythonHook> read_enabled_python_hooks(const MomPriv& mom) {
  std::vector<PythonHook> hooks;
  if (!get_adapter(mom.scheduler).get_traits().has_python_hooks) return hooks;
  for (const auto& entry : std::filesystem::directory_iterator(mom.path / "hooks")) {
    std::filesystem::path file = entry.path();
    if (file.extension() != ".HK") continue;
    const std::string text = try_read_file(file, 64_KiB).value_or("");
    PythonHook hook{file.stem(), {}};
    bool enabled = std::filesystem::exists(file.replace_extension(".PY"));
    for (std::string_view line : split_string(text, '\n')) {
      const std::string_view key = consume_token(line, '=');
      if (key == "enabled" && line == "false") enabled = false;
      if (key != "event") continue;
      for (const std::string_view event : split_string(line, ',')) hook.events.emplace_back(event);
    }
    if (enabled) hooks.push_back(std::move(hook));
  }
  std::ranges::sort(hooks, {}, &PythonHook::name);
  return hooks;
}

bool has_pbsmem_hook(const std::vector<PythonHook>& hooks) {
  return std::ranges::contains(hooks, "pbsmem", &PythonHook::name);
}

std::vector<std::string> find_overriding_hooks(const std::string& script,
                                               const std::vector<PythonHook>& hooks) {
  std::vector<std::string> names;
  for (const PythonHook& hook : hooks) {
    if (std::ranges::contains(hook.events, "execjob_" + script)) names.push_back(hook.name);
  }
  return names;
}

DoctorFindings check_scheduler(Scheduler scheduler, const MomConfig& mom,
                               const std::vector<PythonHook>& hooks,
                               const std::vector<Config>& configs) {
  DoctorFindings findings;
  const SchedulerTraits& traits = get_adapter(scheduler).get_traits();
  if (traits.has_python_hooks) check_python_hooks(hooks, findings);

  if (const auto alarm = get_directive_seconds(mom, "prologalarm");
      alarm && *alarm < traits.min_prologue_alarm.count()) {
    findings.push_back(make_fault(
        fmt::format("$prologalarm {} can kill a hook before it has finished", *alarm),
        fmt::format("set it to {} or more in mom_priv/config", traits.min_prologue_alarm.count())));
  }
  if (const auto wait = get_directive_seconds(mom, "job_exit_wait_time"); wait && *wait < 10) {
    findings.push_back(make_warning(
        fmt::format("with $job_exit_wait_time {} a report may miss a job's other nodes", *wait),
        "set it to 10 or more in mom_priv/config"));
  }
  if (mom.ignore_vmem && !configs.front().apply_pvmem) {
    findings.push_back(
        make_warning("with $ignvmem and apply_pvmem = no, nothing holds a job to its pvmem",
                     "set apply_pvmem = yes"));
  }

  if (std::ranges::contains(configs, PolicyMode::kill, &Config::policy)) {
    const auto enforced = get_directive_values(mom, "enforce");
    if (std::ranges::contains(enforced, "mem")) {
      findings.push_back(make_warning(
          "$enforce mem repeats the policy, and counts shared pages once for each process",
          "remove it from mom_priv/config"));
    }
    if (std::ranges::contains(hooks, "pbs_cgroups", &PythonHook::name)) {
      findings.push_back(
          make_warning("pbs_cgroups may kill a job before the policy's grace is over",
                       "use policy = warn, or turn off its memory limit"));
    }
  }
  if (findings.empty())
    findings.push_back(make_success_finding("no setting defeats or repeats pbsmem"));
  return findings;
}

}  // namespace pbsmem
