#include "base/foreground_process.hpp"

#include <fmt/format.h>
#include <unistd.h>

// Boost 1.74's own headers miss <algorithm> and <utility>.
#include <algorithm>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/search_path.hpp>
#include <cstdlib>
#include <utility>

#include "base/text.hpp"

namespace pbsmem {

std::expected<pid_t, std::error_code> start_foreground_process(
    std::vector<std::string> argv, const std::map<std::string, std::string>& variables,
    const std::function<void()>& prepare_child) {
  namespace bp = boost::process;
  std::string program = argv.at(0);
  std::vector<char*> pointers(argv.size() + 1);
  std::ranges::transform(argv, pointers.begin(), [](std::string& text) { return text.data(); });
  const std::string no_memory_message =
      fmt::format("pbsmem: {}: Cannot allocate memory\n", sanitize_ascii(program));

  const auto set_up_exec = [&](auto& executor) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    if (!program.contains('/')) program = bp::search_path(program).string();
    executor.exe = program.c_str();
    executor.cmd_line = pointers.data();
    executor.env = environ;
    prepare_child();
  };
  const auto handle_exec_error = [&](auto&, const std::error_code&) {
    // Unlike execve, this runs a script without "#!" with sh, and has a default PATH.
    execvp(pointers.front(), pointers.data());
    if (errno != ENOMEM) return;
    std::ignore = write(STDERR_FILENO, no_memory_message.data(), no_memory_message.size());
    _exit(126);
  };
  std::error_code error;
  bp::child child(bp::exe = program, bp::extend::on_exec_setup = set_up_exec,
                  bp::extend::on_exec_error = handle_exec_error, error);
  if (error) return std::unexpected(error);
  child.detach();
  return child.id();
}

}  // namespace pbsmem
