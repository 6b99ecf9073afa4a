// pbsmem summary.
#include "aggregate/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "aggregate/footer_text.hpp"
#include "aggregate/write.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "cli/command.hpp"
#include "store/history.hpp"

namespace pbsmem::cli {
namespace {

/// A browser takes minutes to lay out a table of a million jobs.
constexpr std::size_t kDefaultPageRowLimit = 1000;

enum class SummaryFormat { table, csv, json, html };

struct SummaryOptions {
  summary::Query query;
  std::string sort_column;
  std::optional<std::size_t> row_limit;
  SummaryFormat format = SummaryFormat::table;
  bool prints_ledger_directories = false;
};

std::size_t parse_row_limit(const std::string& text) {
  const auto count = parse_number<std::size_t>(text);
  if (!count || *count == 0) {
    throw Error(fmt::format("--top {}: expected a whole number above 0", text));
  }
  return *count;
}

SummaryFormat parse_summary_format(const std::string& text) {
  constexpr std::array<std::string_view, 4> kNames{"table", "csv", "json", "html"};
  const auto* match = std::ranges::find(kNames, convert_to_lower_case(text));
  if (match == kNames.end()) {
    throw Error(fmt::format("--format {}: expected table, csv, json or html", text));
  }
  return static_cast<SummaryFormat>(match - kNames.begin());
}

Verdict parse_verdict_option(std::string_view name) {
  if (const auto verdict = parse_verdict(convert_to_lower_case(name))) return *verdict;
  std::array<std::string_view, summary::kVerdictCount> names;
  for (std::size_t index = 0; index < names.size(); ++index) {
    names.at(index) = get_verdict_name(static_cast<Verdict>(index));
  }
  throw Error(fmt::format("--verdict {}: expected one of {}", name, fmt::join(names, ", ")));
}

/// The distinct items of comma-separated `lists`, converted by `parse_item`.
template <class Item>
std::vector<Item> parse_option_lists(const Arguments& lists, auto parse_item) {
  std::vector<Item> items;
  for (std::string_view list : lists) {
    do {
      Item item(parse_item(trim_whitespace(consume_token(list, ','))));
      if (!std::ranges::contains(items, item)) items.push_back(std::move(item));
    } while (!list.empty());
  }
  return items;
}

po::options_description describe_summary_options(SummaryOptions& options) {
  summary::Query& query = options.query;
  summary::JobFilter& filter = query.filter;
  po::options_description description("Options", 100);
  const auto add_option = [&](const char* name, const char* value_name, const char* help,
                              const std::function<void(const std::string&)>& store_value) {
    description.add_options()(
        name, po::value<std::string>()->value_name(value_name)->notifier(store_value), help);
  };
  const auto add_repeatable = [&](const char* name, const char* value_name, const char* help,
                                  const std::function<void(const Arguments&)>& store_values) {
    description.add_options()(
        name, po::value<Arguments>()->value_name(value_name)->notifier(store_values), help);
  };
  const auto make_setter = [](Arguments& target) {
    return [&target](const Arguments& values) { target = values; };
  };
  const auto make_list_setter = [](Arguments& target) {
    return [&target](const Arguments& lists) {
      target = parse_option_lists<std::string>(lists, std::identity());
    };
  };
  add_repeatable("accounting", "PATH", "also read the scheduler's accounting logs",
                 make_setter(query.accounting_paths));
  add_repeatable(
      "by", "KEY,...", "user (the default), group, account, queue, node, name, array or month",
      [&](auto& lists) {
        query.keys = parse_option_lists<summary::GroupKey>(lists, summary::parse_group_key);
      });
  description.add_options()("jobs", po::bool_switch(&query.lists_jobs), "list the jobs themselves");
  add_option("since", "TIME",
             "jobs that ended then or later: 2027-01, 2027-01-04T18:00 (UTC) or 30d",
             [&](auto& text) {
               query.period.since = summary::parse_time_option("--since", text, get_wall_time());
             });
  add_option("until", "TIME", "jobs that ended before then", [&](auto& text) {
    query.period.until = summary::parse_time_option("--until", text, get_wall_time());
  });
  add_repeatable("user", "NAME,...", "only these users' jobs", make_list_setter(filter.users));
  add_repeatable("group", "NAME,...", "only these groups' jobs", make_list_setter(filter.groups));
  add_repeatable("account", "NAME", "only this account's jobs", make_setter(filter.accounts));
  add_repeatable("queue", "NAME,...", "only these queues' jobs", make_list_setter(filter.queues));
  add_repeatable("node", "NAME,...", "only jobs that ran on these nodes",
                 make_list_setter(filter.nodes));
  add_repeatable("name", "NAME", "only jobs with this name", make_setter(filter.names));
  add_repeatable("verdict", "NAME,...", "only jobs with these verdicts, such as limit_hit",
                 [&](auto& lists) {
                   filter.verdicts = parse_option_lists<Verdict>(lists, parse_verdict_option);
                 });
  add_option("what-if", "CONFIG", "count the jobs that this configuration would have killed",
             [&](auto& path) { query.what_if = summary::PolicyScenarios::load_file(path); });
  add_option("sort", "COLUMN", "a heading of the table or a CSV column (default: unused)",
             [&](auto& text) { options.sort_column = text; });
  add_option("top", "N", "the first N rows only",
             [&](auto& text) { options.row_limit = parse_row_limit(text); });
  add_option("format", "FORMAT", "table (the default), csv, json or html",
             [&](auto& text) { options.format = parse_summary_format(text); });
  description.add_options()("ledger-dirs", po::bool_switch(&options.prints_ledger_directories),
                            "take the arguments as nodes, and print the ledger_dir of each");
  return description;
}

/// Absent once --help has been answered.
std::optional<SummaryOptions> read_summary_options(const Arguments& arguments) {
  SummaryOptions options;
  summary::Query& query = options.query;
  po::options_description description = describe_summary_options(options);
  const auto paths = parse_options(
      arguments,
      "pbsmem summary [PATH...] [OPTION...]\n\n"
      "Sums up ledgers (*.jsonl) and records (pbsmem-*.json). A PATH is a file, a directory to\n"
      "search, or - for standard input. Without one, reads your own history.",
      description);
  if (!paths) return std::nullopt;
  query.paths = *paths;
  query.is_for_page = options.format == SummaryFormat::html;
  if (query.period.since && query.period.until && query.period.since >= query.period.until) {
    throw Error("--since must be before --until, which is not itself included");
  }
  if (std::ranges::contains(query.paths, "-") &&
      std::ranges::contains(query.accounting_paths, "-")) {
    throw Error("standard input (-) cannot be both a PATH and the value of --accounting");
  }
  if (options.sort_column.empty()) options.sort_column = summary::get_default_sort_column(query);
  return options;
}

/// Throws Error for an unknown --sort column, without reading any input.
void validate_sort_column(const SummaryOptions& options) {
  const summary::Summary empty =
      summary::summarize_dataset(options.query, std::make_unique<summary::Dataset>());
  summary::find_column(summary::make_result_table(empty, empty.groups), options.sort_column);
}

void write_summary(summary::Summary& result, const SummaryOptions& options) {
  if (options.format == SummaryFormat::html) {
    const auto& what_if = options.query.what_if;
    const Config config =
        what_if ? what_if->get_top_level_config(0) : ConfigFile::load_file().resolve_config({});
    summary::write_html(stdout, result,
                        {options.sort_column, options.row_limit.value_or(kDefaultPageRowLimit),
                         config.ram_per_core});
    return;
  }
  summary::ResultTable table = summary::make_result_table(result, result.groups);
  summary::sort_rows(table, options.sort_column,
                     options.row_limit.value_or(result.groups.count_groups()));
  if (options.format == SummaryFormat::table) summary::write_text(stdout, result, table);
  if (options.format == SummaryFormat::csv) summary::write_csv(stdout, table);
  if (options.format == SummaryFormat::json) summary::write_json(stdout, table);
}

/// For pbsmem-aggregate. An empty name gives the top-level value.
int print_ledger_directories(const Arguments& nodes) {
  const ConfigFile file = ConfigFile::load_file();
  for (const std::string& error : file.get_errors()) {
    fmt::print(stderr, "pbsmem: {}\n", sanitize_ascii(error));
  }
  for (const std::string& node : nodes.empty() ? Arguments{""} : nodes) {
    fmt::print("{}\n", file.resolve_config(node).ledger_dir.native());
  }
  return 0;
}

int run_summary_command(const Arguments& arguments) {
  std::optional<SummaryOptions> options = read_summary_options(arguments);
  if (!options) return 0;
  summary::Query& query = options->query;
  if (options->prints_ledger_directories) return print_ledger_directories(query.paths);
  validate_sort_column(*options);
  if (query.paths.empty() && query.accounting_paths.empty()) {
    const std::filesystem::path history = get_history_directory();
    if (!path_exists(history)) {
      throw Error(
          fmt::format("no PATH, and no job history in {}; 'pbsmem summary .' reads this directory",
                      history.native()));
    }
    query.paths = {history};
  }

  summary::Summary result = summary::build_summary(query);
  write_summary(result, *options);
  std::fflush(stdout);
  const summary::Dataset& dataset = *result.dataset;
  for (const std::string& line : summary::format_input_warnings(dataset)) {
    fmt::print(stderr, "pbsmem: {}\n", sanitize_ascii(line));
  }
  const bool has_only_invalid_lines = dataset.entry_count == 0 && !dataset.skipped_lines.empty();
  return !dataset.read_errors.empty() || has_only_invalid_lines ? 1 : 0;
}

const Command kSummary{"summary", "sum up many jobs: who wastes memory, and whose jobs die of it",
                       run_summary_command};

}  // namespace
}  // namespace pbsmem::cli
