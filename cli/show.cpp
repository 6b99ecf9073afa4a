// pbsmem show: a job's report, from its record, a ledger line or the running job.
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <map>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "cli/command.hpp"
#include "cli/live_query.hpp"
#include "codec/record_json.hpp"
#include "config/config.hpp"
#include "model/totals.hpp"
#include "render/render.hpp"
#include "store/history.hpp"
#include "submission/past_runs.hpp"

namespace pbsmem::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_array_error(const std::string& job_id) {
  throw Error(job_id + " is an array; name one of its tasks, or use 'pbsmem summary --by array'");
}

Record load_record_file(const std::string& path) {
  const std::string name = path == "-" ? "stdin" : path;
  const std::string text =
      path == "-" ? read_all(STDIN_FILENO, kMaxRecordText, name) : read_file(path, kMaxRecordText);
  const std::string_view json = decode_text_file(text, name);
  try {
    return parse_record(json);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", name, error.what()));
  }
}

/// The latest run's file in the current directory, hidden or not. A rerun's has a number added.
std::optional<std::string> find_local_record_file(const std::string& job_id) {
  const std::string stem = "pbsmem-" + get_file_stem(job_id);
  bool is_array = false;
  std::map<int, std::string> files_by_run;
  for (const std::string& name : list_directory(".")) {
    const std::string base = fs::path(name.substr(name.starts_with('.') ? 1 : 0)).stem();
    if (!name.ends_with(".json") || !base.starts_with(stem)) continue;
    const std::string_view suffix = std::string_view(base).substr(stem.size());
    is_array |= suffix.starts_with('-');
    const auto run = suffix.empty()            ? 1
                     : suffix.starts_with('.') ? parse_number<int>(suffix.substr(1))
                                               : std::nullopt;
    if (run) files_by_run[*run] = name;
  }
  if (!files_by_run.empty()) return files_by_run.rbegin()->second;
  if (is_array) throw_array_error(job_id);
  return std::nullopt;
}

std::optional<HistoricalRun> find_latest_run(const std::vector<fs::path>& directories,
                                             const std::string& job_id) {
  std::vector<HistoricalRun> runs = find_job_runs(directories, job_id);
  if (runs.empty()) return std::nullopt;
  if (!matches_job_id(runs.back().record.job_id, job_id)) throw_array_error(job_id);
  return std::move(runs.back());
}

/// The record that a history line names, unless it was since removed or replaced.
std::optional<Record> load_named_record(const HistoricalRun& run) {
  // The line names the first of the report's files, in any format, and as HOST:PATH if it was
  // copied.
  std::string location = parse_submission(run.first_line).record_path;
  if (!location.starts_with('/')) location.erase(0, location.find(':') + 1);
  const fs::path path = fs::path(location).replace_extension("json");
  try {
    Record record = parse_record(try_read_file(path, kMaxRecordText).value_or(""));
    return record.run_id == run.record.run_id ? std::optional(std::move(record)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Record convert_to_record(HistoricalRun run) {
  constexpr int kMaxNodeCount = 100'000;
  print_warning(fmt::format("job {}: shown from the ledger, which has no programs or timeline",
                            run.record.job_id));
  if (!run.has_all_nodes) {
    run.record.nodes.resize(std::min(run.node_count, kMaxNodeCount),
                            {.name = "?", .reported = false});
    compute_job_totals(run.record);
  }
  return std::move(run.record);
}

/// File permissions decide who can read the site's ledger.
std::vector<fs::path> list_default_ledger_directories() {
  return {ConfigFile::load_file().resolve_config("").ledger_dir,
          get_history_directory().replace_filename("ledgers")};
}

Record find_job_record(std::string job_id, const Arguments& ledger_directories) {
  // A shell completes the name of a record with several formats up to its dot.
  for (const std::string_view prefix : {".pbsmem-", "pbsmem-"}) {
    if (job_id.starts_with(prefix)) job_id.erase(0, prefix.size());
  }
  std::vector<fs::path> directories(ledger_directories.begin(), ledger_directories.end());
  for (const fs::path& directory : directories) open_file(directory, O_RDONLY | O_DIRECTORY);
  if (directories.empty()) {
    if (const auto path = find_local_record_file(job_id)) return load_record_file(*path);
    if (auto run = find_latest_run({get_history_directory()}, job_id)) {
      auto record = load_named_record(*run);
      return record ? *std::move(record) : convert_to_record(*std::move(run));
    }
    directories = list_default_ledger_directories();
  }
  if (auto run = find_latest_run(directories, job_id)) return convert_to_record(*std::move(run));
  if (auto record = ledger_directories.empty() ? fetch_running_record(job_id) : std::nullopt) {
    return *std::move(record);
  }
  throw Error(
      fmt::format("no pbsmem-{}.json in this directory, and job {} is in neither your history nor "
                  "a ledger that you can read; its record is beside its output file",
                  get_file_stem(job_id), job_id));
}

bool is_job_id_operand(const std::string& operand) {
  std::error_code error;
  const bool is_file = fs::exists(operand, error) && !fs::is_directory(operand, error);
  return !is_file && !operand.empty() && operand != "-" && !operand.ends_with(".json") &&
         is_alphanumeric_or_in_set(operand, "_-.[]:@");
}

Renderer parse_report_format(const std::string& name) {
  using enum ReportFormat;
  const std::string extension = convert_to_lower_case(name);
  for (const ReportFormat format : {txt, json, csv, html}) {
    if (get_renderer(format).extension == (extension == "text" ? "txt" : extension))
      return get_renderer(format);
  }
  throw Error(
      fmt::format("--format: {} is unknown; expected text, json, csv or html", quote_input(name)));
}

int run_show_command(const Arguments& arguments) {
  std::string format = "text";
  Arguments ledger_directories;
  po::options_description options("Options", 100);
  options.add_options()  //
      ("format,f", po::value(&format)->value_name("NAME"),
       "text (the default), json, csv (the timeline) or html")  //
      ("ledger-dir", po::value(&ledger_directories)->value_name("DIR"),
       "look for the ID only in the ledgers under DIR");
  const auto operands = parse_options(
      arguments,
      "pbsmem show FILE|ID [OPTION...]\n\n"
      "Prints a job's memory report. FILE is its record, pbsmem-ID.json, or - for standard input.\n"
      "An ID is looked for in the current directory, your history, the site's ledgers if you can\n"
      "read them, and among the running jobs.",
      options);
  if (!operands) return 0;
  if (operands->size() != 1) {
    throw Error("expected one record or job id, as in 'pbsmem show pbsmem-4711.json'");
  }
  const std::string& operand = operands->front();
  if (operand.ends_with(".jsonl")) {
    throw Error(operand + ": a ledger, not a record; 'pbsmem summary' reads it");
  }
  const Renderer renderer = parse_report_format(format);
  const Record record = is_job_id_operand(operand) ? find_job_record(operand, ledger_directories)
                                                   : load_record_file(operand);
  write_all(STDOUT_FILENO, renderer.render(record), "stdout");
  return 0;
}

const Command kShow{"show", "print a job's report as text, JSON, CSV or HTML", run_show_command};

}  // namespace
}  // namespace pbsmem::cli
