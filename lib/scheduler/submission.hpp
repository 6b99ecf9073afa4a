// qsub's command line: parsing it, recovering a job's from the server, and repeating it.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/job.hpp"

namespace pbsmem {

struct QsubOption {
  char letter = 0;
  std::optional<std::string> value;  ///< absent for a flag

  bool operator==(const QsubOption&) const = default;
};

struct QsubCommand {
  std::vector<QsubOption> options;
  std::string script;  ///< empty if qsub read its stdin

  /// The values of each -`letter`, in order.
  std::vector<std::string> list_values(char letter) const;
  /// Options first, then the script; without "qsub" itself.
  std::vector<std::string> format_arguments() const;

  bool operator==(const QsubCommand&) const = default;
};

/// Nothing for an unknown option, a missing value or a second operand.
std::optional<QsubCommand> parse_qsub_arguments(Scheduler scheduler,
                                                std::span<const std::string> arguments);

/// The server stores the arguments joined by spaces. `spaced_values` are texts known to lie within
/// one argument; `is_file` identifies the script. Nothing if they cannot be separated.
std::optional<QsubCommand> split_joined_arguments(
    Scheduler scheduler, std::string joined_arguments, std::vector<std::string> spaced_values,
    const std::function<bool(const std::string&)>& is_file);

/// A job's qsub arguments, as the server stores them.
struct StoredQsubArguments {
  std::string joined_arguments;  ///< empty if they are unknown
  std::string script_arguments;  ///< the value of Torque's -F
};

/// Asks the server for up to 10 s, since the MOM is not told. Call it as the job's user.
StoredQsubArguments query_qsub_arguments(const Job& job);

/// split_joined_arguments() with the job's variables and files. Call it as the job's user.
std::optional<QsubCommand> recover_qsub_command(const Job& job,
                                                const StoredQsubArguments& arguments);

/// Puts `resource_list` in place of the command's settings of the same resources.
void override_resources(QsubCommand& command, const std::string& resource_list);

/// Removes -W depend=, and returns whether there was one.
bool remove_dependencies(QsubCommand& command);

}  // namespace pbsmem
