#include "targets.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "aggregate/write.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"
#include "config/config.hpp"
#include "diagnosis/log_matcher.hpp"
#include "kernel/proc_parse.hpp"
#include "render/explanation.hpp"
#include "render/render.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/destination.hpp"
#include "scheduler/expand.hpp"
#include "scheduler/hook_call.hpp"
#include "scheduler/hosts.hpp"
#include "scheduler/limits.hpp"
#include "scheduler/script.hpp"

namespace pbsmem::fuzz {
namespace {

void check_invariant(bool condition, const char* description) {
  if (!condition) throw std::logic_error(description);
}

/// For text that pbsmem wrote itself, a refusal is a fault.
template <class Read>
auto call_ignoring_errors(const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw std::logic_error(std::string("pbsmem refuses its own output: ") + error.what());
  }
}

void check_printable_ascii(std::string_view text, std::size_t width = std::string_view::npos) {
  for (const std::string_view line : split_string(text, '\n')) {
    check_invariant(sanitize_ascii(line) == line, "text for a terminal is printable ASCII");
    check_invariant(line.size() <= width, "the report keeps to its width");
  }
}

Job make_sample_job() {
  return {.id = "52[1].head",
          .name = "fit",
          .user = "alice",
          .node = "n1",
          .workdir = "/data/fit",
          .owner = "alice@head",
          .output_path = "head:/data/fit/fit.o52",
          .variables = {{"HOME", "/home/alice"}, {"A", "$A $A"}}};
}

/// What the hooks go on to do with a job.
void check_job_invariants(const Job& job, const MomConfig& mom = {}) {
  const std::string stem = get_file_stem(job.id);
  check_invariant(!stem.empty() && stem.find_first_of("/.") == stem.npos,
                  "a stem is safe in a file name");
  check_invariant(count_requested_cores(job.request).value_or(1) >= 0, "cores are never negative");
  check_invariant(count_requested_nodes(job.request).value_or(1) >= 0, "nodes are never negative");
  if (const auto limit = plan_limits(job, mom).address_space_limit) {
    check_invariant(limit == job.request.pvmem && *limit > 0_B,
                    "a job gets no limit but its own pvmem");
  }
  Config config;
  apply_user_variables(config, job.variables);
  const OutputDestination to =
      resolve_output_destination(job, mom, "/home/alice", config.report_dir);
  if (to.kind == OutputDestination::Kind::remote)
    build_push_command(job, mom, "/a", to, "pbsmem-1.json");
}

void fuzz_size(std::string_view input) {
  for (const Scheduler scheduler : {Scheduler::torque, Scheduler::openpbs}) {
    parse_limit(input, scheduler);
    const Bytes size = parse_size(input, scheduler);
    check_invariant(size >= 0_B, "a size is never negative");
    check_invariant(
        call_ignoring_errors([&] { return parse_size(format_qsub_size(size)); }) == size,
        "qsub_size is exact");
    check_printable_ascii(format_bytes(size));
  }
}

void fuzz_request(std::string_view input) {
  Job job = make_sample_job();
  for (const Scheduler scheduler : {Scheduler::torque, Scheduler::openpbs}) {
    job.scheduler = scheduler;
    job.request =
        call_ignoring_errors([&] { return parse_request_ignoring_errors(input, scheduler); });
    check_job_invariants(job);
  }
  job.request = parse_request(input, job.scheduler);
  check_job_invariants(job);
}

void fuzz_config(std::string_view input) {
  const ConfigFile file =
      call_ignoring_errors([&] { return ConfigFile::parse_text(input, "pbsmem.conf"); });
  for (const std::string& problem : file.get_errors()) check_printable_ascii(problem);
  for (const Config& settings :
       call_ignoring_errors([&] { return file.resolve_all_configs("n1.cluster"); })) {
    check_invariant(file.get_errors().empty() || settings.policy != PolicyMode::kill,
                    "a bad file never kills");
    check_invariant(settings.state_dir.is_absolute() && settings.ledger_dir.is_absolute(),
                    "root's directories do not depend on where it stands");
    check_invariant(settings.interval.count() > 0, "the sampler sleeps");
  }
}

void fuzz_script(std::string_view input) {
  check_job_invariants(parse_script(input, "job.pbs").job);
}

/// A line for each argument.
void fuzz_hook_call(std::string_view input) {
  // With no slash in them, the arguments can name no file of this machine's.
  std::string text(input);
  std::ranges::replace(text, '/', '_');
  std::string_view rest = text;
  const std::string name(consume_token(rest, '\n'));
  std::vector<std::string> argv{"/nonexistent/mom_priv/" + name};
  for (const std::string_view argument : split_string(rest, '\n')) argv.emplace_back(argument);
  for (const char* marker_variable : {"PBS_NODENUM", "PBS_JOBDIR"}) {
    const HookKind hook = name.starts_with('p') ? HookKind::prologue : HookKind::epilogue;
    const HookCall call = read_hook_call(hook, argv, {{marker_variable, "0"}});
    check_invariant(is_job_id(call.job.id), "a call that is accepted has a job id");
    check_job_invariants(call.job);
  }
}

/// The job's id on the first line, then its file.
void fuzz_job_file(std::string_view input) {
  Job job{.id = std::string(consume_token(input, '\n')), .user = "alice", .node = "node1"};
  if (!is_job_id(job.id)) return;
  const auto attributes = call_ignoring_errors([&] { return parse_job_file(input, job.id); });
  if (!attributes) return;
  if (attributes->contains(kBinaryForm)) job.scheduler = Scheduler::openpbs;
  call_ignoring_errors([&] { apply_attributes(job, *attributes); });
  check_invariant(job.user == "alice", "a job file cannot change the user");
  check_job_invariants(job);
}

void fuzz_hosts(std::string_view input) {
  Job job = make_sample_job();
  assign_hosts(job, parse_node_file(input));
  const std::string_view exec_host = consume_token(input, '\n');
  assign_hosts(job, parse_exec_host(exec_host));
  assign_hosts(job, parse_exec_vnode(exec_host, input));
  check_job_invariants(job);
}

void fuzz_mom_config(std::string_view input) {
  check_job_invariants(make_sample_job(),
                       call_ignoring_errors([&] { return parse_mom_config(input); }));
}

void fuzz_output_path(std::string_view input) {
  Job job = make_sample_job();
  call_ignoring_errors([&] { return expand_path(input, job, "/home/alice"); });
  job.output_path = input;
  check_job_invariants(job);
}

void fuzz_proc_parsers(std::string_view input) {
  parse_stat(input);
  parse_statm(input, 4_KiB);
  parse_meminfo(input);
  parse_limits(input);
  parse_oom_line(input);
  find_keyed_number(input, "oom_kill");
  if (const auto status = parse_status(input))
    check_invariant(status->rss >= 0_B, "RSS is never negative");
  SmapsAccumulator sum;
  for (const std::string_view line : split_string(input, '\n')) sum.add_line(line);
  sum.get_totals();
}

void fuzz_log_matcher(std::string_view input) {
  for (const LogMatch& clue :
       call_ignoring_errors([&] { return find_log_matches(input, "job.e1"); })) {
    check_printable_ascii(clue.line);
    check_invariant(clue.size.value_or(0_B) >= 0_B && clue.size.value_or(0_B) <= kMaxSize,
                    "a clue's size fits in a record");
  }
}

void check_renderers(const Record& record) {
  check_printable_ascii(render_log(record, "/data/fit/pbsmem-1.json"));
  check_printable_ascii(render_text(record));
  render_csv(record);
  check_invariant(!render_html(record).contains("<injected"), "text stays text on a page");
}

void fuzz_record(std::string_view input) {
  Record record = parse_record(input);
  call_ignoring_errors([&] {
    check_renderers(record);
    explain_job(record);
    check_renderers(record);
    if (record.suggested_request) parse_request(*record.suggested_request, record.scheduler);
    parse_record(serialize_record(record));
    check_invariant(
        parse_node_report(serialize_node_report(record.nodes.back())) == record.nodes.back(),
        "a node is read back exactly");
  });
}

/// `paths` selects whether `input` is a ledger or an accounting log.
void summarize_input(std::string_view input, std::vector<std::string> summary::Query::* paths) {
  using namespace summary;
  const Fd file(memfd_create("input", MFD_CLOEXEC));
  write_all(file.get(), input, "input");
  static std::FILE* const null_device = std::fopen("/dev/null", "we");
  for (Query query :
       {Query{.keys = {GroupKey::array}, .is_for_page = true}, Query{.lists_jobs = true}}) {
    query.*paths = {fmt::format("/proc/self/fd/{}", file.get())};
    query.what_if.emplace("fuzz.conf", ConfigFile::parse_text("policy = kill", "fuzz.conf"));
    Summary result = build_summary(query);
    ResultTable table = make_result_table(result, result.groups);
    sort_rows(table, "unused");
    write_text(null_device, result, table);
    write_csv(null_device, table);
    write_json(null_device, table);
    if (query.is_for_page) write_html(null_device, result, {"unused", 10});
  }
}

void fuzz_ledger(std::string_view input) { summarize_input(input, &summary::Query::paths); }

void fuzz_accounting_log(std::string_view input) {
  summarize_input(input, &summary::Query::accounting_paths);
}

}  // namespace

const std::map<std::string_view, FuzzTarget>& get_targets() {
  static const std::map<std::string_view, FuzzTarget> all{
      {"size", fuzz_size},         {"request", fuzz_request},          {"config", fuzz_config},
      {"script", fuzz_script},     {"hook_call", fuzz_hook_call},      {"job_file", fuzz_job_file},
      {"hosts", fuzz_hosts},       {"mom_config", fuzz_mom_config},    {"path", fuzz_output_path},
      {"proc", fuzz_proc_parsers}, {"clues", fuzz_log_matcher},        {"record", fuzz_record},
      {"ledger", fuzz_ledger},     {"accounting", fuzz_accounting_log}};
  return all;
}

void run_target(FuzzTarget target, std::string_view input) {
  try {
    target(input);
  } catch (const Error& refusal) {
    check_invariant(*refusal.what() != '\0', "a refusal says why");
  }
}

}  // namespace pbsmem::fuzz
