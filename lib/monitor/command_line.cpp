#include "monitor/command_line.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>

#include "base/text.hpp"

namespace pbsmem {
namespace {

constexpr std::size_t kMaxCommandLength = 240;
constexpr std::string_view kMask = "***";

/// A short option whose value is a password, for this program.
bool is_password_option(std::string_view program, std::string_view option) {
  if (program == "curl") return option == "-u" || option == "--user";
  if (program == "redis-cli") return option == "-a";
  return option == "-p" && (program.starts_with("mysql") || program.starts_with("maria") ||
                            program.starts_with("mongo") || program == "sshpass");
}

/// The offset from which `argument` may hold a secret. An argument can be a whole script, and the
/// end of a value in it is unknown, so all that follows is masked.
std::optional<std::size_t> find_secret_offset(std::string_view argument, std::string_view program) {
  constexpr std::string_view kSeparators = " \t\n=:<(,;&?\"'";
  constexpr auto kTokenPrefixes =
      std::to_array<std::string_view>({"ghp_", "github_pat_", "glpat-", "hf_", "sk-", "AKIA"});
  constexpr std::size_t kMinTokenLength = 20;
  for (std::size_t start = 0, end = 0; start < argument.size(); start = end + 1) {
    end = std::min(argument.find_first_of(kSeparators, start), argument.size());
    const std::string_view word = argument.substr(start, end - start);
    const std::string_view rest = argument.substr(end);
    const auto is_prefix = [word](std::string_view prefix) { return word.starts_with(prefix); };
    if (word.size() >= kMinTokenLength && std::ranges::any_of(kTokenPrefixes, is_prefix)) {
      return start;
    }
    if (word.starts_with("//") && rest.starts_with(':') && rest.contains('@')) return end + 1;
    if (word.starts_with("//") && word.contains('@')) return start + 2;
    if (word.size() > 2 && is_password_option(program, word.substr(0, 2))) return start + 2;
    if (!rest.empty() && (is_secret_name(word) || is_password_option(program, word)))
      return end + 1;
    if (is_password_option(word, "-p") || word == "curl") program = word;
  }
  return std::nullopt;
}

}  // namespace

bool is_secret_name(std::string_view name) {
  constexpr auto kInfixes = std::to_array<std::string_view>(
      {"password", "passwd", "passphrase", "secret", "credential", "authorization"});
  constexpr auto kSuffixes = std::to_array<std::string_view>(
      {"pass", "pwd", "pw", "token", "auth", "bearer", "cookie", "key"});
  const std::string lower = convert_to_lower_case(name);
  return std::ranges::any_of(kInfixes, [&](auto infix) { return lower.contains(infix); }) ||
         std::ranges::any_of(kSuffixes, [&](auto suffix) { return lower.ends_with(suffix); });
}

std::string format_command_line(std::string_view arguments) {
  std::string command;
  std::string_view program;
  bool is_secret_value = false;
  while (!arguments.empty() && command.size() <= kMaxCommandLength) {
    std::string_view argument = consume_token(arguments, '\0');
    if (command.empty()) {
      // A process may have replaced its arguments with one title.
      const std::string_view path = argument.substr(0, argument.find(' '));
      argument.remove_prefix(path.rfind('/') + 1);
      program = argument;
    } else if (is_password_option(argument, "-p") || argument == "curl") {
      program = argument;
    }
    const auto offset =
        is_secret_value ? std::optional<std::size_t>(0) : find_secret_offset(argument, program);
    is_secret_value = !offset && argument.starts_with('-') &&
                      (is_secret_name(argument) || is_password_option(program, argument));
    const std::string text = sanitize_ascii(argument.substr(0, offset.value_or(argument.size())))
                                 .append(offset ? kMask : "");
    const bool needs_quotes = !command.empty() && text.contains(' ');
    command +=
        fmt::format("{0}{1}{2}{1}", command.empty() ? "" : " ", needs_quotes ? "'" : "", text);
  }
  // R encodes the spaces in an expression.
  boost::algorithm::replace_all(command, "~+~", " ");
  return format_display_name(trim_whitespace(command), kMaxCommandLength);
}

std::string read_command_line(const ProcFs& proc, ProcessId process) {
  const Fd file(open(proc.get_path(process.pid, "cmdline").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer{};
  const ssize_t size = file ? read(file.get(), buffer.data(), buffer.size()) : 0;
  // A reused pid could be another user's process.
  const auto stat = proc.read_stat(process.pid);
  if (size <= 0 || !stat || stat->id != process) return {};
  return format_command_line({buffer.data(), static_cast<std::size_t>(size)});
}

}  // namespace pbsmem
