#include "delivery/mail.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstdlib>

#include "base/command.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "delivery/user_task.hpp"
#include "kernel/cgroup_path.hpp"
#include "scheduler/server.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {
namespace {

/// Counts one mail against the user's hourly quota, and returns its 1-based number in that hour.
int consume_mail_quota(const std::filesystem::path& state_directory, const std::string& user,
                       Deadline deadline) {
  make_root_directory(state_directory / "mail", 0700);
  const auto path = state_directory / "mail" / ("to-" + sanitize_file_name(user));
  const Fd file = open_file(path, O_RDWR | O_CREAT);
  acquire_file_lock(file, path, deadline);
  std::string recent_times;
  int mail_number = 1;
  const std::string content = read_all(file.get(), 4_KiB, path);
  for (const std::string_view line : split_string(content, '\n')) {
    const auto send_time = parse_rfc3339(line);
    if (!send_time || std::chrono::abs(get_wall_time() - *send_time) >= 1h) continue;
    recent_times += fmt::format("{}\n", line);
    ++mail_number;
  }
  if (mail_number > kMaxMailsPerHour) return mail_number;
  recent_times += format_rfc3339(get_wall_time()) + '\n';
  if (ftruncate(file.get(), 0) != 0 || lseek(file.get(), 0, SEEK_SET) != 0) throw_errno(path);
  write_all(file.get(), recent_times, path);
  return mail_number;
}

/// The job's owner if the query fails.
std::vector<std::string> find_recipients(const Job& job, const std::string& domain,
                                         Deadline deadline) {
  FallibleTask query([&] {
    // The server does not answer root on a compute node.
    switch_user(require_account(job.user), job.group);
    return fmt::to_string(fmt::join(query_mail_recipients(job, deadline - 100ms), ","));
  });
  return parse_mail_recipients(job, query.wait_for_result(deadline).value_or(""), domain);
}

std::string format_mail_message(const Job& job, const JobMail& mail,
                                const std::vector<std::string>& recipients, int mail_number) {
  std::string message =
      fmt::format("To: {}\nSubject: Job {} ({}) {}\nAuto-Submitted: auto-generated\n\n{}",
                  fmt::join(recipients, ", "), sanitize_ascii(job.id),
                  sanitize_ascii(job.name).substr(0, 60), mail.subject_suffix, mail.body);
  if (mail_number == kMaxMailsPerHour) {
    message += fmt::format(
        "\nFor the next hour {} sends you no more of these; each job's log still has its report.\n",
        sanitize_ascii(job.node));
  }
  return message;
}

}  // namespace

std::string format_mail_body(std::string_view text, const Config& config) {
  if (config.help_text.empty()) return fmt::format("{}\n", text);
  return fmt::format("{}\n\n{}\n", text, sanitize_ascii(config.help_text));
}

JobMail make_breach_mail(const Record& record, std::string body) {
  return {record.verdict == Verdict::policy_killed ? "was killed for exceeding its memory allowance"
                                                   : "went over its memory allowance",
          std::move(body), record.site.mail_domain};
}

void run_mail_command(const Config& config, const std::vector<std::string>& recipients,
                      const std::string& message, std::chrono::milliseconds timeout) {
  std::vector<std::string> command;
  for (const std::string_view word : split_string(config.mail_command, ' ')) {
    if (!word.empty()) command.emplace_back(word);
  }
  command.emplace_back("-i");
  command.append_range(recipients);
  const auto result = run_command(command, Clock::now() + timeout, message);
  if (!result) {
    throw Error(fmt::format("{} timed out after {} s", command.front(), Seconds(timeout).count()));
  }
  if (result->status != 0) {
    throw Error(fmt::format("{} exited with status {}: {}", command.front(), result->status,
                            trim_whitespace(result->errors).substr(0, 200)));
  }
}

void send_job_mail(const Job& job, const Config& config, const JobMail& mail, Deadline deadline) {
  int mail_number = 1;
  try {
    mail_number = consume_mail_quota(config.state_dir, job.user, deadline);
  } catch (const Error& error) {
    log_message_async(Severity::warning, error.what());
  }
  if (mail_number > kMaxMailsPerHour) {
    return log_message_async(
        Severity::info,
        fmt::format("job {}: no mail, since {} has had {} from this node in an hour", job.id,
                    job.user, kMaxMailsPerHour));
  }
  const std::vector<std::string> recipients = find_recipients(job, mail.domain, deadline);
  if (recipients.empty()) {
    return log_message_async(
        Severity::info, fmt::format("job {}: no mail, since it has no valid recipient", job.id));
  }
  const auto format_failure = [&job](const Error& error) {
    return fmt::format("job {}: mail failed: {}", job.id, error.what());
  };
  const auto send_mail = [&] {
    try {
      detach_from_job_cgroups(job.id);
      // Torque gives hooks the job's TMPDIR, and OpenPBS runs an epilogue in the user's home.
      unsetenv("TMPDIR");
      if (chdir("/") != 0) throw_errno("chdir /");
      run_mail_command(config, recipients, format_mail_message(job, mail, recipients, mail_number),
                       60s);
      log_message(Severity::info,
                  fmt::format("job {}: mailed {}", job.id, fmt::join(recipients, ", ")));
    } catch (const Error& error) {
      log_message(Severity::error, format_failure(error));
    }
  };
  try {
    run_detached_function(send_mail);
  } catch (const Error& error) {
    log_message_async(Severity::error, format_failure(error));
  }
}

}  // namespace pbsmem
