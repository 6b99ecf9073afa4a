// Mail to a job's user, about a policy breach or an alert.
#pragma once

#include "config/config.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// From one node to one user, policy mail and alerts together.
constexpr int kMaxMailsPerHour = 3;

struct JobMail {
  std::string subject_suffix;  ///< follows "Job ID (NAME) "
  std::string body;
  std::string domain;  ///< the server's mail_domain
};

/// `text`, followed by the site's help_text.
std::string format_mail_body(std::string_view text, const Config& config);

JobMail make_breach_mail(const Record& record, std::string body);

/// Queries the server for the job's recipients until `deadline`, and sends from a detached process.
/// Logs failures. Only for a single-threaded process.
void send_job_mail(const Job& job, const Config& config, const JobMail& mail, Deadline deadline);

/// Runs `config.mail_command` with `message` as its stdin. Throws Error if it fails or times out.
void run_mail_command(const Config& config, const std::vector<std::string>& recipients,
                      const std::string& message, std::chrono::milliseconds timeout);

}  // namespace pbsmem
