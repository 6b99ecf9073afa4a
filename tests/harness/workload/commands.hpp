// A program whose memory use is known. Its arguments are commands, executed in order:
//
//     workload hold 200 fork 4 [ read sleep 1 ] wait
//
// Sizes are MiB and times are seconds; both may have a fraction. With no arguments it lists them.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace workload {

using ArgumentSpan = std::span<char* const>;

struct CommandArguments {
  ArgumentSpan values;
  ArgumentSpan block;  ///< the arguments between [ and ]

  double get_double(std::size_t index) const { return std::stod(values[index]); }
  int get_integer(std::size_t index) const { return std::stoi(values[index]); }
};

struct Command {
  std::string name;
  std::string values;  ///< a word for each; "[...]" last for a block
  std::string help;
  void (*handler)(const CommandArguments&);
};

std::vector<Command> make_memory_commands();
std::vector<Command> make_process_commands();

void run_commands(ArgumentSpan arguments);
/// Prints errno's text and exits with status 1.
[[noreturn]] void exit_with_errno(const std::string& operation);
/// CLOCK_MONOTONIC.
double get_monotonic_seconds();
void sleep_seconds(double seconds);

}  // namespace workload
