#include "config/config.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <ranges>

#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "config/name_pattern.hpp"
#include "config/settings.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxConfigSize = 256_KiB;
constexpr std::size_t kMaxErrorCount = 20;

/// Where the comment in `value` starts. A '#' is text inside a word of a path or of prose, as in a
/// URL. A ';' starts a comment only after a blank, and never in prose.
std::size_t find_comment(std::string_view value, bool is_prose) {
  for (std::size_t index = 0; index < value.size(); ++index) {
    const bool in_word = index > 0 && value[index - 1] != ' ' && value[index - 1] != '\t';
    if (value[index] == '#' && !(in_word && (is_prose || value.starts_with('/')))) return index;
    if (value[index] == ';' && !in_word && !is_prose) return index;
  }
  return value.size();
}

/// Splits "key = value", and removes quotes and a trailing comment.
std::pair<std::string, std::string> parse_assignment(std::string_view line) {
  if (std::ranges::any_of(
          line, [](char c) { return static_cast<unsigned char>(c) < ' ' && c != '\t'; })) {
    throw Error("the line holds a control character; expected plain text");
  }
  const std::size_t equals = line.find_first_of("=#");
  if (equals == std::string_view::npos || line[equals] != '=') {
    throw Error(quote_input(line) + " is not a setting; expected key = value");
  }
  std::string key = convert_to_lower_case(trim_whitespace(line.substr(0, equals)));
  std::ranges::replace(key, '-', '_');

  const std::string_view value = trim_whitespace(line.substr(equals + 1));
  if (value.find_first_of("\"'") != 0) {
    return {key,
            std::string(trim_whitespace(value.substr(0, find_comment(value, key == "help_text"))))};
  }
  const std::size_t quote_end = value.find(value[0], 1) + 1;
  if (quote_end == 0)
    throw Error(fmt::format("the quote is not closed; expected another {}", value[0]));
  const std::string_view text =
      trim_whitespace(value.substr(0, quote_end + find_comment(value.substr(quote_end), false)));
  return {key, std::string(text.size() == quote_end ? text.substr(1, quote_end - 2) : text)};
}

bool is_node_wide_key(std::string_view key) {
  return key.ends_with("_dir") || key == "metrics_file" || key == "ledger_group";
}

}  // namespace

std::filesystem::path ConfigFile::get_default_path() {
  return get_environment_variable("PBSMEM_CONFIG", "/etc/pbsmem.conf");
}

ConfigFile ConfigFile::load_file(const std::filesystem::path& path) {
  ConfigFile ignored;
  if (path == "/dev/null" || (access(path.c_str(), F_OK) != 0 && errno == ENOENT)) return ignored;
  try {
    // It names a command that root runs and directories that root writes to.
    if (const auto violation = geteuid() == 0 ? check_root_ownership(path) : std::nullopt) {
      throw Error(fmt::format("{}: ignored, because {}; expected a file that only root can change",
                              path.string(), *violation));
    }
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
    return parse_text(read_all(file.get(), kMaxConfigSize, path), path.native());
  } catch (const Error& error) {
    ignored.errors_.emplace_back(error.what());
    return ignored;
  }
}

ConfigFile::ConfigAssignment ConfigFile::parse_section_header(std::string_view header) {
  header = trim_whitespace(header.substr(0, header.find_first_of("#;")));
  std::string_view name = header.ends_with(']') ? header.substr(1, header.size() - 2) : "";
  const std::string kind = convert_to_lower_case(trim_whitespace(consume_token(name, '.')));
  name = trim_whitespace(name);
  const SectionKind section_kind = kind == "node"    ? SectionKind::node
                                   : kind == "queue" ? SectionKind::queue
                                   : kind == "user"  ? SectionKind::user
                                                     : SectionKind::top;
  // A list of names would match nothing, and silently exempt nobody.
  if (section_kind == SectionKind::top || !is_single_pattern(name)) {
    throw Error(
        fmt::format("bad section {}, whose lines are ignored; expected [node.PATTERN], "
                    "[queue.NAME] or [user.NAME]",
                    quote_input(header)));
  }
  return {.section = section_kind, .pattern = std::string(name)};
}

ConfigFile ConfigFile::parse_text(std::string_view text, std::string_view file_name) {
  ConfigFile file;
  try {
    text = decode_text_file(text, file_name);
  } catch (const Error& error) {
    file.errors_.emplace_back(error.what());
    return file;
  }
  std::optional<ConfigAssignment> section = ConfigAssignment{};
  Config validation_config;
  for (int line_number = 1; !text.empty(); ++line_number) {
    // Lines copied from a web page have no-break spaces.
    const std::string normalized =
        boost::replace_all_copy(std::string(consume_line(text)), "\u00A0", " ");
    const std::string_view line = trim_whitespace(normalized);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    try {
      if (line.starts_with('[')) {
        section.reset();
        section = parse_section_header(line);
        continue;
      }
      const auto [key, value] = parse_assignment(line);
      apply_setting(validation_config, key, value);
      if (!section) continue;
      if (is_node_wide_key(key) && section->section > SectionKind::node) {
        throw Error(
            key +
            " is the same for all jobs of a node; expected it at the top or in a node section");
      }
      file.assignments_.push_back({section->section, section->pattern, key, value});
    } catch (const Error& error) {
      if (file.errors_.size() == kMaxErrorCount) continue;
      file.errors_.push_back(
          fmt::format("{}:{}: {}", sanitize_ascii(file_name), line_number, error.what()));
    }
  }
  return file;
}

std::vector<bool> ConfigFile::match_assignments(std::string_view node, std::string_view queue,
                                                std::string_view user) const {
  std::vector<bool> matches;
  matches.reserve(assignments_.size());
  for (const auto& [section, pattern, key, value] : assignments_) {
    matches.push_back(section == SectionKind::top ||
                      (section == SectionKind::node && matches_node_pattern(pattern, node)) ||
                      (section == SectionKind::queue && matches_name_pattern(pattern, queue)) ||
                      (section == SectionKind::user && matches_name_pattern(pattern, user)));
  }
  return matches;
}

ConfigFile ConfigFile::override_top_level(std::string key, std::string value) const {
  ConfigFile file = *this;
  file.assignments_.push_back({.key = std::move(key), .value = std::move(value)});
  return file;
}

Config ConfigFile::resolve_config(std::string_view node, std::string_view queue,
                                  std::string_view user) const {
  return merge_assignments(match_assignments(node, queue, user));
}

std::vector<Config> ConfigFile::resolve_all_configs(std::string_view node) const {
  const std::vector<bool> node_matches = match_assignments(node, {}, {});
  std::vector<Config> configs{merge_assignments(node_matches)};
  std::set<std::pair<SectionKind, std::string>> seen_sections;
  for (const ConfigAssignment& first : assignments_) {
    if (first.section <= SectionKind::node) continue;
    if (!seen_sections.emplace(first.section, first.pattern).second) continue;
    std::vector<bool> matches = node_matches;
    for (auto&& [line, is_match] : std::views::zip(assignments_, matches)) {
      if (line.section == first.section && line.pattern == first.pattern) is_match = true;
    }
    configs.push_back(merge_assignments(matches));
  }
  return configs;
}

Config ConfigFile::merge_assignments(const std::vector<bool>& matches) const {
  Config config;
  config.ledger_dir = "ledger";
  for (const SectionKind section_kind :
       {SectionKind::top, SectionKind::node, SectionKind::queue, SectionKind::user}) {
    for (const auto& [line, is_match] : std::views::zip(assignments_, matches)) {
      if (line.section == section_kind && is_match) apply_setting(config, line.key, line.value);
    }
  }
  config.ledger_dir = config.state_dir / config.ledger_dir;
  // The invalid line may be the one that exempts this job.
  if (!errors_.empty() && config.policy == PolicyMode::kill) config.policy = PolicyMode::warn;
  return config;
}

std::vector<std::string> apply_user_variables(Config& config, const Variables& variables) {
  constexpr std::string_view kPrefix = "PBSMEM_";
  std::vector<std::string> messages;
  for (const auto& [name, value] : variables) {
    try {
      if (name == "PBSMEM_REPORT_DIR") {
        config.report_dir = value;
      } else if (name == "PBSMEM_REPORT_TO" || name == "PBSMEM_REPORT_FILES" ||
                 name == "PBSMEM_ALERT") {
        apply_setting(config, convert_to_lower_case(name.substr(kPrefix.size())),
                      trim_whitespace(value));
      } else if (name.starts_with("PBSMEM_REPORT")) {
        messages.push_back(
            fmt::format("unknown variable {}; expected PBSMEM_REPORT_TO, "
                        "PBSMEM_REPORT_FILES or PBSMEM_REPORT_DIR",
                        quote_input(name)));
      }
    } catch (const Error& error) {
      std::string_view cause = error.what();
      consume_token(cause, ':');
      messages.push_back(fmt::format("{}:{}", name, cause));
    }
  }
  return messages;
}

}  // namespace pbsmem
