// pbsmem: selects the subcommand and reports its errors.

#include <fmt/format.h>

#include "base/error.hpp"
#include "cli/command.hpp"

namespace pbsmem::cli {
namespace {

constexpr int kErrorStatus = 2;

void print_usage(std::FILE* stream) {
  fmt::print(stream, "Usage: pbsmem COMMAND [OPTION...]\n\n");
  for (const auto& [name, command] : Command::get_registry()) {
    fmt::print(stream, "  {:<10} {}\n", name, command->summary);
  }
  fmt::print(stream, "\n'pbsmem COMMAND --help' lists a command's options.\n");
}

int dispatch_command(const Arguments& arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return kErrorStatus;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") {
    print_usage(stdout);
    return 0;
  }
  if (name == "--version") {
    fmt::print("pbsmem {}\n", PBSMEM_VERSION);
    return 0;
  }
  const auto command = Command::get_registry().find(name);
  if (command == Command::get_registry().end()) {
    throw Error(fmt::format("unknown command '{}'; 'pbsmem --help' lists them", name));
  }
  return command->second->execute({arguments.begin() + 1, arguments.end()});
}

}  // namespace
}  // namespace pbsmem::cli

int main(int argc, char** argv) {
  try {
    const int status = pbsmem::cli::dispatch_command({argv + 1, argv + argc});
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) pbsmem::throw_errno("stdout");
    return status;
  } catch (const std::exception& error) {
    pbsmem::cli::print_warning(error.what());
    return pbsmem::cli::kErrorStatus;
  }
}
