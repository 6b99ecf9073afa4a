// Messages for the admin.
#pragma once

#include <string_view>

namespace pbsmem {

enum class Severity { info, warning, error };

/// To syslog, facility daemon, as "pbsmem". Control characters are replaced.
void log_message(Severity severity, std::string_view text);

}  // namespace pbsmem
