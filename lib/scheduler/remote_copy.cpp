// The scheduler's remote copy command; declared in destination.hpp.

#include "base/error.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/destination.hpp"

namespace pbsmem {
namespace {

std::vector<std::string> get_copy_command(const Job& job, const MomConfig& mom) {
  return mom.copy_command.empty() ? get_adapter(job.scheduler).get_default_copy_command()
                                  : mom.copy_command;
}

/// Neither an option nor, for a colon in it, a remote file.
std::string format_local_argument(const std::string& path) {
  return path.starts_with('/') ? path : "./" + path;
}

/// rcp, and scp before OpenSSH 9, give the path to a shell on the other host.
std::string format_remote_argument(const std::string& host, const std::string& path) {
  if (host.empty() || host.starts_with('-') || host.contains("@-") ||
      !is_alphanumeric_or_in_set(host, "._-@")) {
    throw Error(quote_input(host) + " is not a host name");
  }
  std::string argument = host + ":";
  for (const char c : format_local_argument(path)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < ' ') throw Error(quote_input(path) + " contains a control character");
    if (byte < 0x80 && !is_alphanumeric_or_in_set({&c, 1}, "/._-+,=@:%")) argument += '\\';
    argument += c;
  }
  return argument;
}

}  // namespace

std::vector<std::string> build_push_command(const Job& job, const MomConfig& mom,
                                            const std::string& local_file,
                                            const OutputDestination& to, const std::string& name) {
  std::vector<std::string> command = get_copy_command(job, mom);
  command.push_back(format_local_argument(local_file));
  command.push_back(format_remote_argument(to.host, to.directory + "/" + name));
  return command;
}

std::vector<std::string> build_pull_command(const Job& job, const MomConfig& mom,
                                            const std::string& node, const std::string& remote_file,
                                            const std::string& local_file) {
  std::vector<std::string> command = get_copy_command(job, mom);
  command.push_back(format_remote_argument(job.user + "@" + node, remote_file));
  command.push_back(format_local_argument(local_file));
  return command;
}

}  // namespace pbsmem
