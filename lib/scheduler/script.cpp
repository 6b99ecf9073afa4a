#include "scheduler/script.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <cstdlib>
#include <map>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

constexpr std::string_view kDirectivePrefix = "#PBS";
constexpr std::size_t kMaxDirectiveLength = 65536;
// Those of either scheduler's qsub.
constexpr std::string_view kOptionsWithValue = "aAbcCdDeFijJkKlLmMNopPqrRStTuvwW";
constexpr std::string_view kOptionsWithoutValue = "EfGhInVxXz";

/// Splits at any of `separators` outside quotes, and drops empty pieces. Keeps the quotes.
std::vector<std::string> split_unquoted_text(std::string_view text, std::string_view separators) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && c == '#' && words.back().empty()) break;
    if (quote == 0 && separators.contains(c)) {
      if (!words.back().empty()) words.emplace_back();
      continue;
    }
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) quote = quote == 0 ? c : '\0';
    words.back() += c;
  }
  if (quote != 0) throw Error(fmt::format("the quote is not closed; expected another {}", quote));
  if (words.back().empty()) words.pop_back();
  return words;
}

/// Removes the outermost quotes.
std::string remove_quotes(std::string_view word) {
  std::string text;
  while (!word.empty()) {
    const char c = word.front();
    word.remove_prefix(1);
    text += c == '"' || c == '\'' ? consume_token(word, c) : std::string_view(&c, 1);
  }
  return text;
}

/// "-l mem=2 GiB" and "-l mem=2gb, pvmem=1gb" mean one thing only.
bool is_resource_continuation(const Directive& directive, std::string_view word) {
  return (directive.option == 'l' || directive.option == 'L') &&
         (directive.value.find_last_of(",=") == directive.value.size() - 1 ||
          word.find_first_of(",=") == 0 ||
          (directive.value.find_last_of("0123456789") == directive.value.size() - 1 &&
           convert_to_lower_case(word).find_first_of("kmgtpb") == 0 &&
           word.substr(0, word.find(',')).size() <= 3));
}

/// A remark after a value, as in "-l nodes=1 ;two cores". A resource after a blank, or an option
/// with a typographic dash, is a mistake that Torque would ignore silently.
bool is_trailing_comment(std::string_view word) {
  return !word.contains('=') && (word == "-" || word[0] != '-') && !word.starts_with("\xe2\x80");
}

std::string format_unknown_option(std::string_view word) {
  return quote_input(word) + " is not an option of qsub; expected one such as -l mem=2gb";
}

/// The values keep their quotes. If `remark` is not null, it gets the first word that is a remark;
/// otherwise such a word is an error.
std::vector<Directive> parse_options(const std::vector<std::string>& words, int line,
                                     std::string* remark) {
  std::vector<Directive> directives;
  bool expects_value = false;
  bool is_in_remark = false;
  for (const std::string& word : words) {
    if (expects_value || (!is_in_remark && !directives.empty() &&
                          is_resource_continuation(directives.back(), word))) {
      directives.back().value += word;
      directives.back().has_unquoted_space = !expects_value;
      expects_value = false;
      continue;
    }
    const std::size_t index = word.find_first_not_of(kOptionsWithoutValue, 1);
    const bool is_option = word.size() >= 2 && word[0] == '-' &&
                           (index == std::string::npos || kOptionsWithValue.contains(word[index]));
    if (!is_option && remark != nullptr && !directives.empty() &&
        (is_in_remark || word.empty() || is_trailing_comment(word))) {
      if (remark->empty()) *remark = word;
      is_in_remark = true;
      continue;
    }
    if (!is_option) throw Error(format_unknown_option(word));
    is_in_remark = false;
    directives.push_back(index == std::string::npos
                             ? Directive{}
                             : Directive{word[index], word.substr(index + 1), line});
    expects_value = index == word.size() - 1;
  }
  if (expects_value) {
    throw Error(fmt::format("-{} has no value; expected one after it", directives.back().option));
  }
  std::erase_if(directives, [](const Directive& directive) { return directive.option == 0; });
  return directives;
}

void add_variables(Variables& variables, std::string_view list) {
  // The list may be quoted as a whole, and each value by itself.
  const std::string entries =
      list.find_first_of("\"'") == 0 ? remove_quotes(list) : std::string(list);
  for (const std::string& entry : split_unquoted_text(entries, ",")) {
    std::string_view value = entry;
    const std::string name(trim_whitespace(consume_token(value, '=')));
    if (entry.contains('=')) {
      variables[name] = remove_quotes(value);
    } else if (const char* inherited = std::getenv(name.c_str())) {
      variables[name] = inherited;
    }
  }
}

void add_settings(std::vector<ResourceSetting>& settings, const Directive& directive) {
  for (std::string_view value : split_string(directive.value, ',')) {
    std::string name = convert_to_lower_case(trim_whitespace(consume_token(value, '=')));
    if (!name.empty())
      settings.push_back({std::move(name), std::string(trim_whitespace(value)), directive.line});
  }
}

void apply_directive(JobScript& script, Directive directive) {
  Job& job = script.job;
  if (directive.option == 'v') add_variables(job.variables, directive.value);
  directive.value = remove_quotes(directive.value);
  const std::string& value = directive.value;
  switch (directive.option) {
    case 'N': job.name = value; break;
    case 'q': job.queue = value.substr(0, value.find('@')); break;
    case 'A': job.account = value; break;
    case 'S': script.shell = value.substr(0, value.find_first_of("@,")); break;
    case 'l':
    case 'L':
      parse_request(value, Scheduler::torque);  // throws if it is invalid
      add_settings(script.resource_settings, directive);
      break;
    default: break;
  }
  script.directives.push_back(std::move(directive));
}

/// From syntax that only one scheduler has. The default is Torque.
Scheduler infer_scheduler(const JobScript& script, std::string_view text) {
  const auto has_setting = [&script](std::string_view name) {
    return find_setting(script.resource_settings, name) != nullptr;
  };
  const auto has_option = [&script](char option) {
    return std::ranges::contains(script.directives, option, &Directive::option);
  };
  if (has_setting("select") || has_option('J')) return Scheduler::openpbs;
  if (std::ranges::any_of(std::array{"nodes", "procs", "tasks"}, has_setting) || has_option('t') ||
      text.contains("PBS_ARRAYID")) {
    return Scheduler::torque;
  }
  const bool is_openpbs =
      std::ranges::any_of(std::array{"ncpus", "ngpus", "place", "jobfs", "wd", "storage"},
                          has_setting) ||
      text.contains("PBS_ARRAY_INDEX");
  return is_openpbs ? Scheduler::openpbs : Scheduler::torque;
}

/// The command line outranks the script, and its last setting wins. -L options add up.
void mark_overridden_settings(std::vector<ResourceSetting>& settings, bool first_directive_wins) {
  std::map<std::string, ResourceSetting*> winners;
  for (ResourceSetting& setting : settings) {
    const auto [winner, is_new] = winners.try_emplace(setting.name, &setting);
    if (is_new || setting.name == "tasks") continue;
    if (first_directive_wins && setting.line != kCommandLine) {
      setting.is_overridden = true;
    } else {
      std::exchange(winner->second, &setting)->is_overridden = true;
    }
  }
}

bool is_directive_line(std::string_view line) {
  return line.starts_with(kDirectivePrefix) &&
         trim_whitespace(line.substr(kDirectivePrefix.size())).starts_with('-');
}

/// Returns the lines with a remark, which only some schedulers allow.
std::vector<InvalidLine> read_directives(JobScript& script, std::string_view text) {
  std::vector<InvalidLine> remark_lines;
  bool has_command = false;
  for (int number = 1, next_number = 2; !text.empty(); number = next_number++) {
    const std::string_view first_line = trim_whitespace(consume_line(text));
    // qsub stops at the first command.
    has_command = has_command || (!first_line.empty() && first_line[0] != '#' && first_line != ":");
    if (has_command && is_directive_line(first_line)) script.ignored_lines.push_back(number);
    if (has_command ||
        convert_to_lower_case(first_line.substr(0, kDirectivePrefix.size())) != "#pbs")
      continue;
    std::string line(first_line.substr(kDirectivePrefix.size()));
    try {
      if (!first_line.starts_with(kDirectivePrefix)) {
        if (!trim_whitespace(line).starts_with('-')) continue;
        throw Error("qsub takes this line for a comment; expected #PBS in capitals");
      }
      for (; line.ends_with('\\') && line.size() <= kMaxDirectiveLength; ++next_number) {
        line.pop_back();
        line += consume_line(text);
      }
      if (line.size() > kMaxDirectiveLength)
        throw Error("the line is longer than the limit of 64 KiB");
      // "#PBS_O_WORKDIR is..." is a comment.
      if (line.starts_with('_')) continue;
      std::string remark;
      const std::vector<std::string> words = split_unquoted_text(line, " \t");
      std::vector<Directive> directives = parse_options(words, number, &remark);
      if (!directives.empty()) {
        directives.back().has_trailing_comment =
            std::ranges::count(words | std::views::join, '#') < std::ranges::count(line, '#');
      }
      for (const Directive& directive : directives) apply_directive(script, directive);
      if (!remark.empty()) remark_lines.push_back({number, format_unknown_option(remark)});
    } catch (const Error& error) {
      script.invalid_lines.push_back({number, error.what()});
    }
  }
  return remark_lines;
}

}  // namespace

JobScript parse_script(std::string_view text, std::string_view file_name,
                       const ScriptOptions& options) {
  text =
      options.skips_invalid_lines ? strip_byte_order_mark(text) : decode_text_file(text, file_name);
  JobScript script;
  const std::vector<InvalidLine> remark_lines = read_directives(script, text);
  for (const Directive& directive : parse_options(options.arguments, kCommandLine, nullptr)) {
    apply_directive(script, directive);
  }
  for (const std::string& list : options.resource_lists) apply_directive(script, {'l', list});
  for (const std::string& list : options.variable_lists) apply_directive(script, {'v', list});

  Job& job = script.job;
  job.scheduler = options.scheduler ? *options.scheduler : infer_scheduler(script, text);
  const SchedulerTraits& traits = get_adapter(job.scheduler).get_traits();
  if (!traits.ignores_words_after_value) script.invalid_lines.append_range(remark_lines);
  std::ranges::stable_sort(script.invalid_lines, {}, &InvalidLine::line);
  if (!script.invalid_lines.empty() && !options.skips_invalid_lines) {
    const auto& [line, cause] = script.invalid_lines.front();
    throw Error(fmt::format("{}:{}: {}", sanitize_ascii(file_name), line, cause));
  }
  mark_overridden_settings(script.resource_settings,
                           options.first_directive_wins.value_or(traits.first_directive_wins));
  job.request = build_request(script.resource_settings, job.scheduler);
  return script;
}

std::string compute_script_checksum(std::string_view text) {
  boost::crc_32_type crc;
  bool has_command = false;
  for (text = strip_byte_order_mark(text); !text.empty();) {
    const std::string_view line = trim_whitespace(consume_line(text));
    if (line.empty() || line.starts_with('#')) continue;
    has_command = true;
    crc.process_bytes(line.data(), line.size());
    crc.process_byte('\n');
  }
  return has_command ? fmt::format("{:08x}", crc.checksum()) : "";
}

std::vector<ResourceSetting> parse_argument_settings(std::string_view arguments) {
  std::vector<ResourceSetting> settings;
  arguments = arguments.substr(0, arguments.find(" -- "));  // a command follows
  try {
    std::string script_name;
    for (const Directive& directive :
         parse_options(split_unquoted_text(arguments, " \t"), kCommandLine, &script_name)) {
      if (directive.option == 'l' || directive.option == 'L') add_settings(settings, directive);
    }
  } catch (const Error&) {
    return {};
  }
  mark_overridden_settings(settings, false);
  return settings;
}

const ResourceSetting* find_setting(std::span<const ResourceSetting> settings,
                                    std::string_view name) {
  const auto setting = std::ranges::find_if(settings, [name](const ResourceSetting& candidate) {
    return candidate.name == name && !candidate.is_overridden;
  });
  return setting == settings.end() ? nullptr : &*setting;
}

Request build_request(std::span<const ResourceSetting> settings, Scheduler scheduler) {
  Request request;
  std::vector<std::string> task_groups;
  for (const ResourceSetting& setting : settings) {
    if (setting.is_overridden) continue;
    std::string entry = fmt::format("{}={}", setting.name, setting.value);
    if (setting.name == "tasks") {
      task_groups.push_back(std::move(entry));
    } else {
      request = parse_request_ignoring_errors(entry, scheduler, std::move(request));
    }
  }
  return parse_request_ignoring_errors(fmt::to_string(fmt::join(task_groups, "+")), scheduler,
                                       request);
}

}  // namespace pbsmem
