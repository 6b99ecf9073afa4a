#include "cli/run_job.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "base/user.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/array_range.hpp"
#include "submission/script_findings.hpp"

namespace pbsmem::cli {
namespace {

constexpr int kMaxNodeFileLines = 4096;

/// As the kernel parses a #! line: a program, and at most one argument.
Arguments parse_shebang(std::string_view script_text) {
  std::string_view line = consume_line(script_text);
  if (!line.starts_with("#!")) return {};
  line = trim_whitespace(line.substr(2));
  const std::size_t space_index = line.find_first_of(" \t");
  Arguments words{std::string(line.substr(0, space_index))};
  if (space_index != line.npos) words.emplace_back(trim_whitespace(line.substr(space_index)));
  return words;
}

std::string read_script_operand(const std::string& path) {
  if (!path_exists(path)) {
    throw Error(path + ": no such script; to run a command, put -- before it");
  }
  try {
    return read_script_file(path);
  } catch (const Error& error) {
    if (access(path.c_str(), X_OK) != 0) throw;
    throw Error(fmt::format("{}; to run a command, put -- before it", error.what()));
  }
}

}  // namespace

LocalJob::LocalJob(const JobOptions& options, Arguments argv, bool is_script)
    : argv_(std::move(argv)) {
  const std::string path = argv_.front();
  const std::string script_text = is_script ? read_script_operand(path) : "";
  const JobScript script = options.parse_job(script_text, path, detect_installation());
  job_ = script.job;
  resource_settings_ = script.resource_settings;
  script_checksum_ = compute_script_checksum(script_text);
  set_identity();

  for (const JobFinding& finding : check_directives(script)) {
    // pbsmem reads a size such as 1.5gb, and only a script is later passed to qsub.
    if (finding.line || finding.code != "invalid_size") {
      warnings_.push_back(format_finding(finding, path));
    }
  }
  for (const char* name : kArrayIndexVariables) {
    if (script_text.contains(name) && std::getenv(name) == nullptr &&
        !job_.variables.contains(name)) {
      warnings_.push_back(fmt::format(
          "{0} is not set; to size one task of an array, use pbsmem run -v {0}=1 {1}", name, path));
    }
  }

  if (!is_script && !options.scheduler && !count_requested_cores(job_.request)) return;
  temporary_directory_.emplace(get_environment_variable("TMPDIR", P_tmpdir));
  set_scheduler_environment();
  if (is_script) set_interpreter(script_text, script.shell);
}

std::string LocalJob::get_array_index() const {
  for (const char* name : kArrayIndexVariables) {
    if (job_.variables.contains(name)) return job_.variables.at(name);
    if (const char* value = std::getenv(name)) return value;
  }
  return "";
}

void LocalJob::set_identity() {
  if (job_.name.empty()) job_.name = std::filesystem::path(argv_.front()).filename();
  job_.node = get_host_name();
  job_.id = fmt::format("{}.{}", getpid(), sanitize_file_name(job_.node));
  job_.run = fmt::to_string(get_wall_time().time_since_epoch().count());
  const auto account = find_account(getuid());
  job_.user = account ? account->name : fmt::to_string(getuid());
  job_.group = get_group_name(getgid());
  if (count_requested_nodes(job_.request).value_or(1) != 1) return;
  // A request that names no cores gets one; -L lprocs=all leaves the count open.
  const auto cores = count_requested_cores(job_.request);
  const bool has_chunk_sizes =
      get_adapter(job_.scheduler).get_resource_semantics(job_.request, {}, 1).has_chunk_sizes;
  job_.hosts = {{.name = job_.node,
                 .cores = cores || job_.request.tasks ? cores : 1,
                 .mem = has_chunk_sizes ? job_.request.mem : std::nullopt,
                 .vmem = has_chunk_sizes ? job_.request.vmem : std::nullopt}};
}

void LocalJob::set_interpreter(const std::string& script_text, const std::string& shell) {
  const std::filesystem::path path = argv_.front();
  std::string normalized_text;
  for (std::string_view rest = strip_byte_order_mark(script_text); !rest.empty();) {
    (normalized_text += consume_line(rest)) += '\n';
  }
  const bool is_file = is_regular_file(path);
  if (std::error_code error; is_file) script_path_ = canonical(path, error);
  // A shell fails on a byte-order mark or a carriage return, and a pipe has been read already.
  const std::string_view first_line =
      std::string_view(script_text).substr(0, script_text.find('\n'));
  if (!is_file || strip_byte_order_mark(first_line) != first_line || first_line.contains('\r')) {
    argv_.front() = temporary_directory_->get_path() / path.filename();
    replace_file(argv_.front(), normalized_text);
  }
  Arguments interpreter = shell.empty() ? parse_shebang(normalized_text) : Arguments{shell};
  if (interpreter.empty()) interpreter = {get_environment_variable("SHELL", "/bin/bash")};
  argv_.insert_range(argv_.begin(), interpreter);
}

void LocalJob::set_scheduler_environment() {
  auto [node_file_line_count, variables] =
      get_adapter(job_.scheduler).build_job_environment(job_.request);
  std::string lines;
  for (int i = 0; i < std::min(node_file_line_count, kMaxNodeFileLines); ++i) {
    lines += job_.node + '\n';
  }
  const std::string node_file = temporary_directory_->get_path() / ".nodes";
  replace_file(node_file, lines);
  variables.insert({{"PBS_JOBID", job_.id},
                    {"PBS_JOBNAME", job_.name},
                    {"PBS_QUEUE", job_.queue},
                    {"PBS_NODEFILE", node_file}});
  // An enclosing job's values describe the cores that this one really has.
  if (std::getenv("PBS_JOBID") != nullptr) {
    std::erase_if(variables, [](const auto& variable) {
      return std::getenv(variable.first.c_str()) != nullptr;
    });
  }
  job_.variables.merge(variables);
  job_.variables["PBS_O_WORKDIR"] = std::filesystem::current_path();
}

}  // namespace pbsmem::cli
