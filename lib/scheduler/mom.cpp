#include "scheduler/mom.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>

#include "base/file.hpp"
#include "base/text.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxMomFileSize = 1_MiB;

std::string_view consume_word(std::string_view& text) {
  text = trim_whitespace(text);
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text = trim_whitespace(text.substr(word.size()));
  return word;
}

/// Torque parses only the first letter, and keeps the old value for an unknown one.
void set_mom_flag(bool& flag, std::string_view value) {
  const std::string word = convert_to_lower_case(value);
  if (word == "on" || word.find_first_of("ty1") == 0) flag = true;
  if (word == "off" || word.find_first_of("fn0") == 0) flag = false;
}

std::optional<pid_t> read_lock_pid(const std::filesystem::path& path) {
  const std::string lock = try_read_file(path, kMaxMomFileSize).value_or("");
  const auto pid = parse_number<pid_t>(trim_whitespace(lock.substr(0, lock.find('\n'))));
  return pid > 0 ? pid : std::nullopt;
}

/// Whether `candidate` is this process's parent, or above it.
bool is_ancestor(pid_t candidate) {
  constexpr int kMaxDepth = 8;
  pid_t pid = getppid();
  for (int depth = 0; depth < kMaxDepth && pid > 1 && pid != candidate; ++depth) {
    const std::string stat = try_read_file(fmt::format("/proc/{}/stat", pid), 4_KiB).value_or("");
    // ") STATE PPID ..."
    const auto fields = split_string(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
    pid = fields.size() > 2 ? parse_number<pid_t>(fields[2]).value_or(0) : 0;
  }
  return pid == candidate;
}

}  // namespace

MomConfig parse_mom_config(std::string_view text) {
  MomConfig config;
  for (std::string_view line : split_string(text, '\n')) {
    std::string_view value = consume_token(line, '#');
    const std::string key = convert_to_lower_case(consume_word(value));
    if (key.starts_with('$')) config.directives[key.substr(1)].emplace_back(value);
    if (key == "$ignvmem") set_mom_flag(config.ignore_vmem, value);
    if (key == "$ignmem") set_mom_flag(config.ignore_mem, value);
    if (key == "$spool_as_final_name") set_mom_flag(config.spool_as_final_name, value);
    if (key == "$mom_host") config.host = value;
    if (key == "$usecp") {
      CopyRule rule;
      rule.host = consume_token(value, ':');
      rule.from = consume_word(value);
      rule.to = value;
      if (!rule.host.empty() && !rule.to.empty()) config.copy_rules.push_back(rule);
    }
    if ((key == "$rcpcmd" || key == "$rcp_cmd") && value.starts_with('/')) {
      config.copy_command.clear();
      while (!value.empty()) config.copy_command.emplace_back(consume_word(value));
    }
  }
  return config;
}

MomConfig read_mom_config(const std::filesystem::path& mom_priv) {
  return parse_mom_config(try_read_file(mom_priv / "config", kMaxMomFileSize).value_or(""));
}

std::optional<pid_t> read_mom_pid(const std::filesystem::path& mom_priv) {
  const auto pid = read_lock_pid(mom_priv / "mom.lock");
  const auto instance = find_mom_instance(mom_priv);
  return instance ? instance->pid : pid;
}

std::optional<MomInstance> find_mom_instance(const std::filesystem::path& mom_priv) {
  std::optional<MomInstance> instance;
  for (const std::string& name : list_directory(mom_priv)) {
    if (!name.starts_with("mom") || !name.ends_with(".lock")) continue;
    const auto port = parse_number<int>(std::filesystem::path(name).stem().string().substr(3));
    const auto pid = port ? read_lock_pid(mom_priv / name) : std::nullopt;
    if (!port || !pid) continue;
    if (is_ancestor(*pid)) return MomInstance{*pid, *port};
    if (!path_exists(mom_priv / "mom.lock") && path_exists(fmt::format("/proc/{}", *pid))) {
      instance = {*pid, *port};
    }
  }
  return instance;
}

std::string read_openpbs_setting(std::string_view name) {
  const char* path = std::getenv("PBS_CONF_FILE");
  const std::string text =
      try_read_file(path != nullptr ? path : "/etc/pbs.conf", kMaxMomFileSize).value_or("");
  std::string value;
  for (std::string_view line : split_string(text, '\n')) {
    if (trim_whitespace(consume_token(line, '=')) == name) value = trim_whitespace(line);
  }
  return value;
}

}  // namespace pbsmem
