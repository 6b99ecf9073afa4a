// The node's pbs_mom: its process and its configuration.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pbsmem {

/// One $usecp line.
struct CopyRule {
  std::string host;
  std::string from;
  std::string to;
};

/// The settings of mom_priv/config that pbsmem uses.
struct MomConfig {
  bool ignore_vmem = false;  ///< $ignvmem
  bool ignore_mem = false;   ///< $ignmem
  bool spool_as_final_name = false;
  std::string host;  ///< $mom_host
  std::vector<CopyRule> copy_rules;
  std::vector<std::string> copy_command;  ///< $rcpcmd with its arguments; empty for the default
  /// Every "$name value" line, by its name in lower case without the $.
  std::map<std::string, std::vector<std::string>> directives;
};

MomConfig parse_mom_config(std::string_view text);
/// A missing file gives the defaults.
MomConfig read_mom_config(const std::filesystem::path& mom_priv);

/// One of several Torque MOMs that share a mom_priv (pbs_mom -m). Each locks mom<port>.lock.
struct MomInstance {
  pid_t pid;
  int port;
};

/// The instance that started this process; for another process, any that runs. Absent if the node
/// has a single MOM.
std::optional<MomInstance> find_mom_instance(const std::filesystem::path& mom_priv);

/// The daemon's pid, from its lock file.
std::optional<pid_t> read_mom_pid(const std::filesystem::path& mom_priv);

/// A setting of OpenPBS, such as PBS_EXEC, from PBS_CONF_FILE or /etc/pbs.conf; or empty.
std::string read_openpbs_setting(std::string_view name);

}  // namespace pbsmem
