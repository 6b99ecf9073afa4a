#include "base/log.hpp"

#include <syslog.h>

#include <mutex>

#include "base/text.hpp"

namespace pbsmem {

void log_message(Severity severity, std::string_view text) {
  const int priority = severity == Severity::error     ? LOG_ERR
                       : severity == Severity::warning ? LOG_WARNING
                                                       : LOG_INFO;
  // closelog() in one thread would reset the ident between another's openlog() and syslog().
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  openlog("pbsmem", LOG_PID, LOG_DAEMON);
  syslog(priority, "%s", sanitize_ascii(text).c_str());
  // Forked children close their descriptors, which would leave libc with a stale one.
  closelog();
}

}  // namespace pbsmem
