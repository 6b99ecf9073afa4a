#include "config/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "base/time.hpp"

namespace pbsmem {
namespace {

[[noreturn]] void throw_bad_value(std::string_view value, std::string_view expected) {
  throw Error(fmt::format("bad value {}; expected {}", quote_input(value), expected));
}

template <class Value>
Value parse_choice(std::string_view value, std::string_view expected,
                   std::initializer_list<std::pair<std::string_view, Value>> choices) {
  const std::string lower = convert_to_lower_case(value);
  for (const auto& [name, choice] : choices) {
    if (name == lower) return choice;
  }
  throw_bad_value(value, expected);
}

bool parse_boolean(std::string_view value) {
  return parse_choice<bool>(value, "yes or no",
                            {{"yes", true},
                             {"true", true},
                             {"on", true},
                             {"1", true},
                             {"no", false},
                             {"false", false},
                             {"off", false},
                             {"0", false}});
}

bool parse_auto_or_no(std::string_view value) {
  return parse_choice<bool>(value, "auto or no",
                            {{"auto", true}, {"no", false}, {"off", false}, {"false", false}});
}

std::filesystem::path parse_absolute_directory(std::string_view value) {
  if (!value.starts_with('/')) throw_bad_value(value, "an absolute path");
  return value.substr(0, std::max<std::size_t>(value.find_last_not_of('/') + 1, 1));
}

std::chrono::milliseconds parse_duration(std::string_view value, Seconds minimum, Seconds maximum,
                                         std::string_view expected) {
  const std::string_view number = value.substr(0, value.find_first_not_of("0123456789."));
  const std::string unit = convert_to_lower_case(trim_whitespace(value.substr(number.size())));
  Seconds scale{};
  if (unit == "ms") scale = 1ms;
  if (unit == "s" || unit == "sec" || unit == "seconds" || value == "0") scale = 1s;
  if (unit == "m" || unit == "min" || unit == "minutes") scale = 1min;
  if (unit == "h") scale = 1h;
  const auto count = parse_number<double>(number);
  if (!count || scale == 0s || *count * scale < minimum || *count * scale > maximum) {
    throw_bad_value(value, expected);
  }
  return std::chrono::round<std::chrono::milliseconds>(*count * scale);
}

std::set<ReportFormat> parse_report_formats(std::string_view value) {
  constexpr std::string_view kExpected = "any of json, csv, html and txt, or none";
  std::set<ReportFormat> files;
  std::string list = convert_to_lower_case(value);
  if (list == "none") return files;
  std::ranges::replace_if(list, [](char c) { return c == '+' || c == ' ' || c == '\t'; }, ',');
  for (const std::string_view name : split_string(list, ',')) {
    if (name.empty()) continue;
    using enum ReportFormat;
    files.insert(parse_choice<ReportFormat>(
        name, kExpected,
        {{"json", json}, {"csv", csv}, {"html", html}, {"txt", txt}, {"text", txt}}));
  }
  if (files.empty()) throw_bad_value(value, kExpected);
  return files;
}

std::optional<Bytes> parse_ram_per_core(std::string_view value) {
  if (convert_to_lower_case(value) == "auto") return std::nullopt;
  const auto size = parse_limit(value);
  // "2048" or "2097152" would be bytes, and would kill every job.
  if (!size || *size < 1_MiB || parse_number<double>(value)) {
    throw_bad_value(value, "auto, or a size of 1mb or more with its unit, such as 2gb");
  }
  return size;
}

struct SettingParser {
  std::string_view key;
  void (*apply)(Config&, std::string_view);
};

constexpr std::array<SettingParser, 19> kSettings{{
    {"enabled", [](Config& c, std::string_view v) { c.enabled = parse_boolean(v); }},
    {"state_dir", [](Config& c, std::string_view v) { c.state_dir = parse_absolute_directory(v); }},
    {"ledger_dir",
     [](Config& c, std::string_view v) {
       const bool under_state = v.starts_with("STATE_DIR/");
       const auto path = parse_absolute_directory(under_state ? v.substr(v.find('/')) : v);
       c.ledger_dir = under_state ? path.relative_path() : path;
     }},
    {"apply_pvmem", [](Config& c, std::string_view v) { c.apply_pvmem = parse_boolean(v); }},
    {"report_to",
     [](Config& c, std::string_view v) {
       using enum ReportStream;
       c.report_to = parse_choice<ReportStream>(v, "auto, stdout, stderr or none",
                                                {{"auto", automatic},
                                                 {"stdout", standard_output},
                                                 {"stderr", standard_error},
                                                 {"none", none}});
     }},
    {"report_files",
     [](Config& c, std::string_view v) { c.report_files = parse_report_formats(v); }},
    {"help_text", [](Config& c, std::string_view v) { c.help_text = v; }},
    {"interval",
     [](Config& c, std::string_view v) {
       c.interval = parse_duration(v, 1ms, 60s, "a time from 1ms to 60s, with its unit");
     }},
    {"policy",
     [](Config& c, std::string_view v) {
       c.policy = parse_choice<PolicyMode>(v, "off, audit, warn or kill",
                                           {{"off", PolicyMode::off},
                                            {"audit", PolicyMode::audit},
                                            {"warn", PolicyMode::warn},
                                            {"kill", PolicyMode::kill}});
     }},
    {"policy_basis",
     [](Config& c, std::string_view v) {
       c.policy_basis = parse_choice<PolicyBasis>(
           v, "cores or request",
           {{"cores", PolicyBasis::cores}, {"request", PolicyBasis::request}});
     }},
    {"ram_per_core", [](Config& c, std::string_view v) { c.ram_per_core = parse_ram_per_core(v); }},
    {"policy_grace",
     [](Config& c, std::string_view v) {
       c.policy_grace = parse_duration(v, 0s, 24h, "a time up to 24h with its unit, such as 10s");
     }},
    {"mail_command",
     [](Config& c, std::string_view v) {
       if (v.empty()) throw_bad_value(v, "a program such as /usr/sbin/sendmail");
       c.mail_command = v;
     }},
    {"job_cgroup", [](Config& c, std::string_view v) { c.job_cgroup = parse_auto_or_no(v); }},
    {"trace_allocations",
     [](Config& c, std::string_view v) { c.trace_allocations = parse_auto_or_no(v); }},
    {"alert",
     [](Config& c, std::string_view v) {
       using enum AlertMode;
       c.alert = parse_choice<AlertMode>(v, "none, log or mail",
                                         {{"none", none}, {"log", log}, {"mail", mail}});
     }},
    {"metrics_file",
     [](Config& c, std::string_view v) {
       if (!v.empty() && (!v.starts_with('/') || v.ends_with('/')))
         throw_bad_value(v,
                         "the absolute path of a file, such as /var/lib/node_exporter/pbsmem.prom");
       c.metrics_file = v;
     }},
    {"user_history", [](Config& c, std::string_view v) { c.user_history = parse_boolean(v); }},
    {"ledger_group",
     [](Config& c, std::string_view v) {
       if (v.find_first_of(",:") != std::string_view::npos)
         throw_bad_value(v, "one group's name or number");
       c.ledger_group = v;
     }},
}};

}  // namespace

void apply_setting(Config& config, std::string_view key, std::string_view value) {
  const auto* setting = std::ranges::find(kSettings, key, &SettingParser::key);
  if (setting == kSettings.end()) {
    const auto keys = kSettings | std::views::transform(&SettingParser::key);
    throw Error(
        fmt::format("unknown key {}; expected one of {}", quote_input(key), fmt::join(keys, ", ")));
  }
  try {
    setting->apply(config, value);
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", key, error.what()));
  }
}

}  // namespace pbsmem
