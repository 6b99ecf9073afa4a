#include "base/remote.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.hpp"
#include "base/shell_quote.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem {
namespace {

/// Each connection takes a process and 2 of the usual 1,024 descriptors.
constexpr std::size_t kMaxConnectionCount = 64;
constexpr int kSshFailureStatus = 255;

void validate_node_name(std::string_view name) {
  if (name.empty() || name.find_first_of("-.") == 0 || !is_alphanumeric_or_in_set(name, "_.-")) {
    throw Error(fmt::format("{} is not a host name; expected n01,n02 or \"$(echo n{{01..16}})\"",
                            quote_input(name)));
  }
}

RemoteResult run_command_on_node(const std::string& node, const std::string& shell_command,
                                 std::chrono::seconds timeout) {
  try {
    validate_node_name(node);
    auto result =
        run_command({"ssh", "-o", "BatchMode=yes", node, shell_command}, Clock::now() + timeout);
    if (!result) return std::unexpected(fmt::format("ssh timed out after {} s", timeout.count()));
    if (result->status != kSshFailureStatus) return *std::move(result);
    // A login banner may precede the cause.
    const std::string_view errors = trim_whitespace(result->errors);
    return std::unexpected(errors.empty() ? "ssh exited with status 255"
                                          : sanitize_ascii(errors.substr(errors.rfind('\n') + 1)));
  } catch (const Error& error) {
    return std::unexpected(error.what());
  }
}

}  // namespace

std::vector<std::string> parse_node_list(std::string_view list) {
  std::string names(list);
  std::ranges::replace_if(
      names, [](char c) { return std::string_view(" \t\r\n").contains(c); }, ',');
  std::vector<std::string> nodes;
  for (const std::string_view name : split_string(names, ',')) {
    if (name.empty() || std::ranges::contains(nodes, name)) continue;
    validate_node_name(name);
    nodes.emplace_back(name);
  }
  if (nodes.empty()) throw Error("the list of nodes is empty; expected names such as n01,n02");
  return nodes;
}

std::vector<RemoteResult> run_command_on_nodes(const std::vector<std::string>& nodes,
                                               const std::vector<std::string>& argv,
                                               std::chrono::seconds timeout) {
  // sshd passes the command to the user's shell.
  const std::string shell_command = quote_shell_command(argv);
  std::vector<RemoteResult> results(nodes.size());
  std::atomic<std::size_t> next_index = 0;
  std::vector<std::jthread> threads(std::min(nodes.size(), kMaxConnectionCount));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t index = next_index++; index < nodes.size(); index = next_index++) {
        results[index] = run_command_on_node(nodes[index], shell_command, timeout);
      }
    });
  }
  threads.clear();
  return results;
}

}  // namespace pbsmem
