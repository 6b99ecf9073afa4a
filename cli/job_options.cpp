#include "cli/job_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "lifecycle/record_builder.hpp"

namespace pbsmem::cli {

void JobOptions::add_options(po::options_description& options) {
  const auto make_qsub_option = [this](const char* option, const char* value_name) {
    return po::value<Arguments>()
        ->value_name(value_name)
        ->notifier([this, option](const Arguments& values) {
          for (const std::string& value : values)
            qsub_arguments.append_range(Arguments{option, value});
        });
  };
  const auto store_scheduler = [this](const std::string& name) {
    scheduler = parse_scheduler_name(convert_to_lower_case(name));
    if (!scheduler) {
      throw Error(
          fmt::format("--scheduler: {} is unknown; expected torque or openpbs", quote_input(name)));
    }
  };
  const auto store_size = [this](const std::string& size) {
    if (!parse_problem_size(size)) {
      throw Error(fmt::format("--size: {} is not a positive number", quote_input(size)));
    }
    qsub_arguments.append_range(Arguments{"-v", "PBSMEM_SIZE=" + size});
  };
  options.add_options()  //
      ("resources,l", make_qsub_option("-l", "LIST"),
       "as for qsub, such as pvmem=4gb; overrides a script's #PBS lines")  //
      ("name,N", make_qsub_option("-N", "NAME"), "the job's name")         //
      ("queue,q", make_qsub_option("-q", "NAME"), "the job's queue")       //
      ("variables,v", make_qsub_option("-v", "VAR=VALUE"), "as for qsub")  //
      ("scheduler", po::value<std::string>()->value_name("NAME")->notifier(store_scheduler),
       "torque or openpbs (default: the installed one, else the script's)")  //
      ("size", po::value<std::string>()->value_name("N")->notifier(store_size),
       "your own measure of the problem's size (default: $PBSMEM_SIZE)");
}

JobScript JobOptions::parse_job(std::string_view script_text, std::string_view script_name,
                                const std::optional<SchedulerInstallation>& installation) const {
  ScriptOptions options{.scheduler = scheduler, .skips_invalid_lines = skips_invalid_lines};
  options.arguments = qsub_arguments;
  if (!scheduler && installation) options.scheduler = installation->scheduler;
  JobScript script = parse_script(script_text, script_name, options);
  if (installation && installation->scheduler == script.job.scheduler &&
      std::ranges::any_of(script.resource_settings, &ResourceSetting::is_overridden)) {
    options.first_directive_wins = query_first_directive_wins(*installation, Clock::now() + 1s);
    script = parse_script(script_text, script_name, options);
  }
  if (const char* size = std::getenv("PBSMEM_SIZE"))
    script.job.variables.emplace("PBSMEM_SIZE", size);
  return script;
}

std::string read_script_file(const std::string& path) {
  std::string text = read_file(path, kMaxScriptSize);
  if (text.starts_with("\177ELF")) throw Error(path + ": a program, not a script");
  decode_text_file(text, path);
  return text;
}

std::string format_finding(const JobFinding& finding, std::string_view script_name,
                           std::string_view label) {
  const std::string location =
      finding.line ? fmt::format("{}:{}: ", script_name, *finding.line) : "";
  return sanitize_ascii(fmt::format("{}{}{}", location, label, finding.text));
}

}  // namespace pbsmem::cli
