#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>

#include "commands.hpp"

namespace workload {
namespace {

const std::vector<Command>& get_all_commands() {
  static const std::vector<Command> commands = [] {
    std::vector<Command> all = make_memory_commands();
    for (const Command& command : make_process_commands()) all.push_back(command);
    return all;
  }();
  return commands;
}

[[noreturn]] void exit_with_usage(const std::string& problem) {
  std::fprintf(stderr, "workload: %s\n", problem.c_str());
  for (const Command& command : get_all_commands()) {
    std::fprintf(stderr, "  %-26s %s\n", (command.name + " " + command.values).c_str(),
                 command.help.c_str());
  }
  _exit(2);
}

ArgumentSpan parse_block(ArgumentSpan& arguments) {
  int depth = 0;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string_view word = arguments[index];
    depth += static_cast<int>(word == "[") - static_cast<int>(word == "]");
    if (depth > 0) continue;
    if (index == 0) break;
    const ArgumentSpan block = arguments.subspan(1, index - 1);
    arguments = arguments.subspan(index + 1);
    return block;
  }
  exit_with_usage("expected [ ... ]");
}

}  // namespace

void run_commands(ArgumentSpan arguments) {
  while (!arguments.empty()) {
    const std::string name = arguments[0];
    const auto command = std::ranges::find(get_all_commands(), name, &Command::name);
    if (command == get_all_commands().end()) exit_with_usage("unknown command " + name);
    const bool has_block = command->values.ends_with(']');
    const std::size_t count = command->values.empty()
                                  ? 0
                                  : std::ranges::count(command->values, ' ') + (has_block ? 0 : 1);
    if (arguments.size() <= count) exit_with_usage(name + " needs " + command->values);
    CommandArguments call{arguments.subspan(1, count)};
    arguments = arguments.subspan(1 + count);
    if (has_block) call.block = parse_block(arguments);
    command->handler(call);
  }
}

void exit_with_errno(const std::string& operation) {
  std::perror(("workload: " + operation).c_str());
  _exit(1);
}

double get_monotonic_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace workload

int main(int argc, char** argv) {
  if (argc < 2) workload::exit_with_usage("expected at least one command");
  workload::run_commands({argv + 1, argv + argc});
  _exit(0);
}
