#include "scheduler/server.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/command.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// OpenPBS runs an epilogue in the user's home, where a relative entry would find the user's
/// program.
bool has_relative_search_path() {
  const std::string path = get_environment_variable("PATH");
  return std::ranges::any_of(split_string(path, ':'), [](std::string_view directory) {
    return !directory.starts_with('/');
  });
}

/// A mailer takes an address with a '|' or a '/' for a program or a file.
bool is_simple_mail_address(std::string_view address) {
  constexpr std::size_t kMaxAddressLength = 254;
  return !address.empty() && address.size() <= kMaxAddressLength && address[0] != '-' &&
         address[0] != '@' && is_alphanumeric_or_in_set(address, "._+-=@");
}

std::vector<std::string> parse_mail_addresses(std::string_view list) {
  constexpr std::size_t kMaxRecipientCount = 10;
  std::vector<std::string> addresses;
  for (const std::string_view entry : split_string(list, ',')) {
    const std::string_view address = trim_whitespace(entry);
    if (is_simple_mail_address(address) && addresses.size() < kMaxRecipientCount &&
        !std::ranges::contains(addresses, address)) {
      addresses.emplace_back(address);
    }
  }
  return addresses;
}

}  // namespace

std::string find_client_dir(const Job& job) {
  const auto has_clients = [](const std::filesystem::path& prefix) {
    return prefix.is_absolute() && access((prefix / "bin/qdel").c_str(), X_OK) == 0;
  };
  // The MOM's PATH is /bin:/usr/bin, and the job's is the user's to choose.
  std::filesystem::path prefix = get_adapter(job.scheduler).read_install_prefix();
  if (const auto mom = has_clients(prefix) ? std::nullopt : read_mom_pid(job.mom_priv)) {
    std::error_code error;
    const auto program = std::filesystem::read_symlink(fmt::format("/proc/{}/exe", *mom), error);
    prefix = program.parent_path().parent_path();
  }
  return has_clients(prefix) ? prefix / "bin" : "";
}

std::optional<std::string> run_client_command(const std::string& client_directory,
                                              std::vector<std::string> argv, Deadline deadline) {
  if (Clock::now() >= deadline || (client_directory.empty() && has_relative_search_path()))
    return std::nullopt;
  argv[0] = std::filesystem::path(client_directory) / argv[0];
  try {
    const auto result = run_command(argv, deadline);
    return result && result->status == 0 ? std::optional(result->output) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::string> run_job_command(const Job& job, std::vector<std::string> argv,
                                           Deadline deadline) {
  if (!is_job_id(job.id)) return std::nullopt;
  argv.push_back(job.id);
  return run_client_command(job.client_dir, std::move(argv), deadline);
}

std::vector<std::string> query_mail_recipients(const Job& job, Deadline deadline) {
  return parse_mail_addresses(
      get_adapter(job.scheduler).query_job_attribute(job, "Mail_Users", deadline));
}

std::vector<std::string> parse_mail_recipients(const Job& job, const std::string& users,
                                               const std::string& mail_domain) {
  if (convert_to_lower_case(mail_domain) == "never") return {};
  const std::string owner = mail_domain.empty() ? job.owner : job.user + "@" + mail_domain;
  for (const std::string& list : {users, owner, job.user}) {
    std::vector<std::string> recipients = parse_mail_addresses(list);
    if (!recipients.empty()) return recipients;
  }
  return {};
}

bool delete_job(const Job& job, Deadline deadline) {
  return run_job_command(job, {"qdel"}, deadline).has_value();
}

}  // namespace pbsmem
