// The site's configuration file.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/job.hpp"

namespace pbsmem {

enum class ReportStream { automatic, standard_output, standard_error, none };
enum class ReportFormat { json, csv, html, txt };
enum class PolicyMode { off, audit, warn, kill };
enum class AlertMode { none, log, mail };
enum class PolicyBasis { cores, request };

/// The effective settings for one job.
struct Config {
  bool enabled = true;
  std::filesystem::path state_dir = "/var/spool/pbsmem";
  std::filesystem::path ledger_dir = "/var/spool/pbsmem/ledger";  ///< follows state_dir unless set
  bool apply_pvmem = true;
  ReportStream report_to = ReportStream::automatic;
  std::set<ReportFormat> report_files{ReportFormat::json};
  std::string report_dir;  ///< only from the user's PBSMEM_REPORT_DIR
  std::string help_text;
  std::chrono::milliseconds interval{100};
  PolicyMode policy = PolicyMode::off;  ///< never `kill` from a file that has an error
  PolicyBasis policy_basis = PolicyBasis::cores;
  std::optional<Bytes> ram_per_core;  ///< absent: auto
  std::chrono::milliseconds policy_grace{10'000};
  std::string mail_command = "/usr/sbin/sendmail";
  bool job_cgroup = true;         ///< `auto`; false for `no`
  bool trace_allocations = true;  ///< `auto`; false for `no`
  AlertMode alert = AlertMode::none;
  std::filesystem::path metrics_file;  ///< empty: no metrics are written
  bool user_history = true;
  std::string ledger_group;  ///< empty: only root reads the ledger

  bool operator==(const Config&) const = default;
};

/// A parsed file. Parsing never throws: an invalid line is reported by get_errors(), and the rest
/// applies.
class ConfigFile {
 public:
  /// PBSMEM_CONFIG, or /etc/pbsmem.conf.
  static std::filesystem::path get_default_path();
  /// A missing file is an empty one. For root, so is one that others can write, with an error.
  static ConfigFile load_file(const std::filesystem::path& path = get_default_path());
  static ConfigFile parse_text(std::string_view text, std::string_view file_name);

  /// The top of the file, then the matching node, queue and user sections.
  /// state_dir is the same for every job of a node.
  Config resolve_config(std::string_view node, std::string_view queue = {},
                        std::string_view user = {}) const;

  /// Every variant that a job on `node` can get: the plain one, then each queue's and user's.
  std::vector<Config> resolve_all_configs(std::string_view node) const;

  /// Whether each assignment applies. Jobs with equal results get equal configurations.
  std::vector<bool> match_assignments(std::string_view node, std::string_view queue,
                                      std::string_view user) const;

  /// A copy whose top level ends with `key = value`, which must be valid.
  ConfigFile override_top_level(std::string key, std::string value) const;

  /// Each as "FILE:LINE: what is wrong; expected ...".
  const std::vector<std::string>& get_errors() const { return errors_; }

 private:
  enum class SectionKind { top, node, queue, user };
  struct ConfigAssignment {
    SectionKind section = SectionKind::top;
    std::string pattern;
    std::string key;
    std::string value;
  };

  static ConfigAssignment parse_section_header(std::string_view header);
  Config merge_assignments(const std::vector<bool>& matches) const;

  std::vector<ConfigAssignment> assignments_;  ///< only valid lines
  std::vector<std::string> errors_;
};

/// Applies the user's PBSMEM_REPORT_* and PBSMEM_ALERT variables and returns a message per invalid
/// one.
std::vector<std::string> apply_user_variables(Config& config, const Variables& variables);

}  // namespace pbsmem
