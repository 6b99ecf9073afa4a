#include "scheduler/hook_call.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// The Python hook's first argument. NAME=VALUE follow, named as below.
constexpr std::string_view kPythonHookOption = "--openpbs-hook";

// What a MOM passes, in order. Older versions, and OpenPBS's prologue, stop sooner.
constexpr std::array kPrologueArguments{"id",      "user",  "group",   "name",
                                        "request", "queue", "account", "script"};
constexpr std::array kEpilogueArguments{"id",      "user",        "group", "name",
                                        "session", "request",     "used",  "queue",
                                        "account", "exit_status", "script"};

JobAttributes parse_named_arguments(std::span<const std::string> arguments) {
  JobAttributes fields;
  for (std::string_view value : arguments) {
    const std::string name(consume_token(value, '='));
    fields.emplace(name, value);
  }
  return fields;
}

std::string get_hook_name(std::span<const std::string> argv) {
  return argv.empty() ? "" : std::filesystem::path(argv[0]).filename();
}

/// Also for a job type, as in "prologue.parallel.x".
bool is_parallel_hook(std::string_view name) {
  consume_token(name, '.');
  return consume_token(name, '.') == "parallel";
}

bool is_python_hook_call(std::span<const std::string> argv) {
  return argv.size() > 1 && argv[1] == kPythonHookOption;
}

JobAttributes parse_positional_arguments(HookKind hook, std::span<const std::string> argv,
                                         Scheduler scheduler) {
  const bool is_prologue = hook == HookKind::prologue;
  const std::string name = get_hook_name(argv);
  const std::string expected = is_prologue ? "prologue" : "epilogue";
  const SchedulerTraits& traits = get_adapter(scheduler).get_traits();
  if (name != expected && name != expected + ".parallel" &&
      !(traits.has_job_type_hooks && is_job_type_hook(name, expected))) {
    throw Error(
        fmt::format("called as {0}; expected {1} or {1}.parallel", quote_input(name), expected));
  }
  std::span<const char* const> names = kEpilogueArguments;
  if (is_prologue) names = std::span(kPrologueArguments).first(traits.prologue_argument_count);
  JobAttributes fields;
  for (std::size_t i = 0; i < names.size() && i + 1 < argv.size(); ++i)
    fields[names[i]] = argv[i + 1];
  if (scheduler == Scheduler::openpbs && fields["account"] == "null") fields.erase("account");
  std::error_code error;
  fields["mom_priv"] = std::filesystem::absolute(argv[0], error).lexically_normal().parent_path();
  return fields;
}

std::string get_job_file_path(const Job& job, const std::string& script) {
  if (script.starts_with('/') && script.ends_with(".SC")) {
    return std::filesystem::path(script).replace_extension(".JB");
  }
  return fmt::format("{}/jobs/{}.JB", job.mom_priv,
                     get_adapter(job.scheduler).get_job_file_stem(job));
}

/// A scheduler's 0kb means that it took no sample, and so is absent.
SchedulerUsage parse_usage(std::string_view list, Scheduler scheduler) {
  const Request sizes = parse_request_ignoring_errors(list, scheduler);
  const std::string walltime = get_attribute(parse_variable_list(list, ',', false), "walltime");
  return {sizes.mem, sizes.vmem, parse_walltime(walltime)};
}

}  // namespace

bool is_job_type_hook(std::string_view name, std::string_view hook_name) {
  constexpr std::array<std::string_view, 3> kReservedSuffixes{"parallel", "precancel", "user"};
  if (consume_token(name, '.') != hook_name) return false;
  if (name.starts_with("parallel.")) consume_token(name, '.');
  return !name.empty() && is_alphanumeric_or_in_set(name, "_-") &&
         !std::ranges::contains(kReservedSuffixes, name);
}

NodeRole detect_node_role(std::span<const std::string> argv, const Variables& environment) {
  const bool is_sister = is_python_hook_call(argv)
                             ? !std::ranges::contains(argv, "role=first")
                             : is_parallel_hook(get_hook_name(argv)) ||
                                   parse_number<int>(get_attribute(environment, "PBS_NODENUM")) > 0;
  return is_sister ? NodeRole::sister : NodeRole::first;
}

std::optional<std::string> find_calling_hook(std::span<const std::string> argv,
                                             const Variables& environment) {
  const std::string name = get_hook_name(argv);
  const auto node_index = parse_number<int>(get_attribute(environment, "PBS_NODENUM"));
  const bool is_parallel = is_parallel_hook(name);
  if (!node_index || is_parallel == (*node_index > 0)) return std::nullopt;
  return name.substr(0, name.find('.')) + (is_parallel ? "" : ".parallel");
}

HookCall read_hook_call(HookKind hook, std::span<const std::string> argv,
                        const Variables& environment) {
  HookCall call;
  Job& job = call.job;
  call.is_direct = !is_python_hook_call(argv);

  const bool openpbs = !call.is_direct ||
                       (environment.contains("PBS_JOBDIR") && !environment.contains("PBS_NODENUM"));
  job.scheduler = openpbs ? Scheduler::openpbs : Scheduler::torque;
  const JobAttributes fields = call.is_direct
                                   ? parse_positional_arguments(hook, argv, job.scheduler)
                                   : parse_named_arguments(argv.subspan(2));
  const auto get_field = [&fields](const char* name) { return get_attribute(fields, name); };

  job.id = get_field("id");
  job.user = get_field("user");
  if (!is_job_id(job.id)) {
    throw Error(
        fmt::format("{} is not a job id; expected a call from pbs_mom", quote_input(job.id)));
  }
  if (job.user.empty()) throw Error(job.id + ": the call names no user");
  job.role = detect_node_role(argv, environment);
  job.group = get_field("group");
  job.name = get_field("name");
  job.queue = get_field("queue");
  job.account = get_field("account");
  job.request = parse_request_ignoring_errors(get_field("request"), job.scheduler);
  job.node = get_field("node").empty() ? get_host_name() : get_field("node");
  job.mom_priv = get_field("mom_priv");
  job.job_file = get_job_file_path(job, get_field("script"));
  get_adapter(job.scheduler).complete_hook_job(job, environment);

  call.used = parse_usage(get_field("used"), job.scheduler);
  call.stdout_file = get_field("stdout_file");
  call.stderr_file = get_field("stderr_file");
  if (job.role == NodeRole::first) {
    if (const auto session = parse_number<pid_t>(get_field("session")); session > 0)
      call.session = session;
    if (hook == HookKind::epilogue) call.exit_status = parse_number<int>(get_field("exit_status"));
  }
  return call;
}

}  // namespace pbsmem
