#include "delivery/alert_delivery.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include "base/text.hpp"
#include "delivery/job_logs.hpp"
#include "delivery/mail.hpp"
#include "scheduler/site.hpp"
#include "store/spool.hpp"

namespace pbsmem {
namespace {

constexpr std::chrono::days kAlertMarkerRetention{30};

/// A job's nodes have no channel between them but the user's home directory, where the first to
/// create a marker file sends the alert. If that directory is not shared or fails, each node does.
bool is_alert_sent_by_other_node(const UserTaskRunner& user_tasks, std::string_view kind) {
  const Job& job = user_tasks.get_job();
  if (job.hosts.size() < 2) return false;
  const auto create_marker = [&](const UserTaskContext& context) {
    namespace fs = std::filesystem;
    umask(077);
    const fs::path directory = fs::path(context.account.home) / ".local/state/pbsmem/alerts";
    create_directories(directory);
    unlink_expired_files(directory, kAlertMarkerRetention);
    const auto path = directory / fmt::format("{}.{}", sanitize_file_name(job.get_run_id()), kind);
    const Fd marker(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    return fmt::to_string(!marker && errno == EEXIST);
  };
  return user_tasks.run_task("creating the alert marker", create_marker, Clock::now() + 3s) ==
         fmt::to_string(true);
}

}  // namespace

void deliver_alert(const Checkpoint& checkpoint, const Config& config, std::string_view kind,
                   const std::string& text) {
  const Job& job = checkpoint.job;
  const UserTaskRunner user_tasks(job, config);
  // A sister has no log of the job, and qmsg hangs in Torque 6.1.3, so a sister always mails.
  const bool uses_mail = config.alert == AlertMode::mail || job.role == NodeRole::sister;
  if (config.alert == AlertMode::none ||
      (uses_mail && is_alert_sent_by_other_node(user_tasks, kind))) {
    return;
  }
  log_message_async(Severity::info, fmt::format("job {}: alert: {}", job.id, text));
  if (!uses_mail) {
    return JobLogs(user_tasks, checkpoint, std::nullopt).append_notice(text, Clock::now() + 5s);
  }
  const SiteInfo site = load_site_info(job, config.state_dir, 10min, Clock::now() + 2s);
  send_job_mail(job, config,
                {"has a memory alert", format_mail_body(text, config), site.mail_domain},
                Clock::now() + 10s);
}

}  // namespace pbsmem
