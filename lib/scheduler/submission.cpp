#include "scheduler/submission.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <filesystem>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "base/time.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// As each qsub passes them to getopt.
std::string_view get_getopt_string(Scheduler scheduler) {
  return scheduler == Scheduler::torque
             ? "a:A:b:c:C:d:D:e:EfF:hi:Ij:J:k:K:l:L:m:M:nN:o:p:P:q:r:S:t:T:u:v:Vw:W:Xxz"
             : "a:A:c:C:e:fhIj:J:k:l:m:M:N:o:p:q:r:R:S:u:v:VW:XzP:";
}

/// A group of adjacent arguments that are no options, after `option_count` options.
struct OperandGroup {
  std::size_t option_count = 0;
  std::vector<std::string> words;
};

bool parse_options_and_operands(Scheduler scheduler, std::span<const std::string> arguments,
                                std::vector<QsubOption>& options,
                                std::vector<OperandGroup>& operands) {
  const std::string_view letters = get_getopt_string(scheduler);
  for (auto argument = arguments.begin(); argument != arguments.end(); ++argument) {
    if (argument->size() < 2 || !argument->starts_with('-')) {
      if (operands.empty() || operands.back().option_count != options.size()) {
        operands.push_back({options.size()});
      }
      operands.back().words.push_back(*argument);
      continue;
    }
    for (std::string_view rest = std::string_view(*argument).substr(1); !rest.empty();) {
      const std::size_t index = letters.find(rest.front());
      if (index == std::string_view::npos || rest.front() == ':') return false;
      QsubOption& option = options.emplace_back(rest.front());
      rest.remove_prefix(1);
      if (!letters.substr(index + 1).starts_with(':')) continue;
      if (rest.empty() && ++argument == arguments.end()) return false;
      option.value = rest.empty() ? *argument : std::string(rest);
      break;
    }
  }
  return true;
}

std::string join_words(std::span<const std::string> words) {
  return fmt::to_string(fmt::join(words, " "));
}

/// Removes and returns the longest file name at the end of a group, trying the last group first.
std::string extract_script(std::vector<OperandGroup>& operands,
                           const std::function<bool(const std::string&)>& is_file) {
  for (OperandGroup& group : operands | std::views::reverse) {
    for (std::size_t start = 0; start < group.words.size(); ++start) {
      std::string path = join_words(std::span(group.words).subspan(start));
      if (!is_file(path)) continue;
      group.words.resize(start);
      return path;
    }
  }
  return {};
}

/// Removes the entries that satisfy `is_removed` from the comma-separated value of each -`letter`.
bool remove_list_entries(QsubCommand& command, char letter,
                         const std::function<bool(std::string_view)>& is_removed) {
  bool has_removed = false;
  for (QsubOption& option : command.options) {
    if (option.letter != letter || !option.value) continue;
    std::vector<std::string_view> entries;
    bool is_removing = false;
    for (const std::string_view entry : split_string(*option.value, ',')) {
      // depend=afterok:1,afterany:2 is one entry.
      if (entry.contains('=') || letter == 'l') is_removing = is_removed(entry);
      if (!is_removing) entries.push_back(entry);
      has_removed |= is_removing;
    }
    option.value = fmt::to_string(fmt::join(entries, ","));
  }
  std::erase_if(command.options, [letter](const QsubOption& option) {
    return option.letter == letter && option.value == "";
  });
  return has_removed;
}

std::string get_entry_name(std::string_view entry) {
  return convert_to_lower_case(trim_whitespace(consume_token(entry, '=')));
}

}  // namespace

std::vector<std::string> QsubCommand::list_values(char letter) const {
  std::vector<std::string> values;
  for (const QsubOption& option : options) {
    if (option.letter == letter) values.push_back(option.value.value_or(""));
  }
  return values;
}

std::vector<std::string> QsubCommand::format_arguments() const {
  std::vector<std::string> arguments;
  for (const QsubOption& option : options) {
    arguments.push_back({'-', option.letter});
    if (option.value) arguments.push_back(*option.value);
  }
  if (!script.empty()) arguments.push_back(script);
  return arguments;
}

std::optional<QsubCommand> parse_qsub_arguments(Scheduler scheduler,
                                                std::span<const std::string> arguments) {
  QsubCommand command;
  std::vector<OperandGroup> operands;
  if (!parse_options_and_operands(scheduler, arguments, command.options, operands)) return {};
  if (operands.empty()) return command;
  if (operands.size() > 1 || operands.front().words.size() > 1) return {};
  if (operands.front().words.front() != "-") command.script = operands.front().words.front();
  return command;
}

std::optional<QsubCommand> split_joined_arguments(
    Scheduler scheduler, std::string joined_arguments, std::vector<std::string> spaced_values,
    const std::function<bool(const std::string&)>& is_file) {
  // No argument contains a NUL, so it can stand for a space that does not separate arguments.
  std::ranges::sort(spaced_values, std::greater{}, &std::string::size);
  for (const std::string& value : spaced_values) {
    std::string masked_value = value;
    std::ranges::replace(masked_value, ' ', '\0');
    if (masked_value != value) boost::replace_all(joined_arguments, value, masked_value);
  }
  std::vector<std::string> words;
  for (const std::string_view word : split_string(joined_arguments, ' ')) {
    std::ranges::replace(words.emplace_back(word), '\0', ' ');
  }
  QsubCommand command;
  std::vector<OperandGroup> operands;
  if (!parse_options_and_operands(scheduler, words, command.options, operands)) return {};
  command.script = extract_script(operands, is_file);
  // A script that was since removed, or named relative to another directory.
  if (command.script.empty() && !operands.empty() &&
      operands.back().option_count == command.options.size()) {
    return {};
  }
  for (const OperandGroup& group : operands) {
    if (group.words.empty()) continue;
    if (group.option_count == 0 || !command.options[group.option_count - 1].value) return {};
    *command.options[group.option_count - 1].value += " " + join_words(group.words);
  }
  return command;
}

StoredQsubArguments query_qsub_arguments(const Job& job) {
  const Deadline deadline = Clock::now() + 10s;
  const SchedulerAdapter& adapter = get_adapter(job.scheduler);
  if (job.scheduler == Scheduler::openpbs) {
    // OpenPBS stores the arguments only with the array, not with its tasks.
    const Job parent{.id = get_array_parent_id(job.id), .client_dir = job.client_dir};
    return {adapter.query_job_attribute(parent, "Submit_arguments", deadline)};
  }
  StoredQsubArguments arguments{adapter.query_job_attribute(job, "submit_args", deadline)};
  if (arguments.joined_arguments.contains("-F")) {
    arguments.script_arguments =
        boost::trim_copy_if(adapter.query_job_attribute(job, "job_arguments", deadline),
                            [](char c) { return c == '"'; });
  }
  return arguments;
}

std::optional<QsubCommand> recover_qsub_command(const Job& job,
                                                const StoredQsubArguments& arguments) {
  std::vector<std::string> spaced_values;
  for (const auto& [name, value] : job.variables) {
    spaced_values.push_back(fmt::format("{}={}", name, value));
  }
  if (!arguments.script_arguments.empty()) spaced_values.push_back(arguments.script_arguments);
  return split_joined_arguments(
      job.scheduler, arguments.joined_arguments, spaced_values, [&job](const std::string& path) {
        std::error_code error;
        return is_regular_file(std::filesystem::path(job.workdir) / path, error);
      });
}

void override_resources(QsubCommand& command, const std::string& resource_list) {
  std::set<std::string> names;
  for (const std::string_view entry : split_string(resource_list, ',')) {
    names.insert(get_entry_name(entry));
  }
  // Torque 6 takes the last setting of a resource and OpenPBS the first, so only one may remain.
  remove_list_entries(command, 'l', [&names](std::string_view entry) {
    return names.contains(get_entry_name(entry));
  });
  command.options.push_back({'l', resource_list});
}

bool remove_dependencies(QsubCommand& command) {
  return remove_list_entries(
      command, 'W', [](std::string_view entry) { return get_entry_name(entry) == "depend"; });
}

}  // namespace pbsmem
