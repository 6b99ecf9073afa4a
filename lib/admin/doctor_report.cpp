#include "admin/doctor_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/remote.hpp"
#include "base/text.hpp"

namespace pbsmem {

// An unknown level reads as the first.
NLOHMANN_JSON_SERIALIZE_ENUM(DoctorFinding::Level, {{DoctorFinding::Level::fault, "fault"},
                                                    {DoctorFinding::Level::warning, "warning"},
                                                    {DoctorFinding::Level::ok, "ok"}})

namespace {

/// Above the sum of the timeouts of the checks themselves.
constexpr auto kRemoteDoctorTimeout = 90s;

std::vector<CheckResult> make_connection_fault(const std::string& cause) {
  return {{"connection",
           {make_fault(cause,
                       "check that ssh as root needs no password, and that the node has this "
                       "version of pbsmem under the same prefix")}}};
}

std::vector<CheckResult> parse_remote_checks(const RemoteResult& result) {
  if (!result) return make_connection_fault(result.error());
  try {
    // A shell's startup file may print before the command does.
    const std::string_view output = result->output;
    const auto document =
        nlohmann::json::parse(output.substr(std::min(output.find("[\n  {"), output.size())));
    std::vector<CheckResult> checks;
    for (const auto& finding : document.at(0).at("findings")) {
      const auto& remedy = finding.at("remedy");
      checks.push_back({finding.at("subject"),
                        {{finding.at("level"), finding.at("text"),
                          remedy.is_null() ? "" : remedy.get<std::string>()}}});
    }
    return checks;
  } catch (const nlohmann::json::exception&) {
    return make_connection_fault(
        fmt::format("pbsmem doctor exited with status {} and no result: {}", result->status,
                    format_display_name(trim_whitespace(result->errors), 200)));
  }
}

}  // namespace

bool NodeCheckResults::has_fault() const {
  return std::ranges::any_of(checks, [](const CheckResult& check) {
    return std::ranges::contains(check.findings, DoctorFinding::Level::fault,
                                 &DoctorFinding::level);
  });
}

std::vector<NodeCheckResults> run_remote_checks(const Installation& installation,
                                                const std::vector<std::string>& nodes,
                                                const std::string& mom_priv) {
  std::vector<std::string> argv{installation.get_cli_path(), "doctor", "--format", "json"};
  if (!mom_priv.empty()) argv.insert(argv.end(), {"--mom-priv", mom_priv});
  std::vector<NodeCheckResults> results;
  for (const auto& [node, result] :
       std::views::zip(nodes, run_command_on_nodes(nodes, argv, kRemoteDoctorTimeout))) {
    results.push_back({node, parse_remote_checks(result)});
  }
  return results;
}

void retain_fault_findings(NodeCheckResults& results) {
  for (CheckResult& check : results.checks) {
    std::erase_if(check.findings, [](const DoctorFinding& finding) {
      return finding.level != DoctorFinding::Level::fault;
    });
  }
}

std::string render_checks_text(const NodeCheckResults& results, const std::string& prefix) {
  std::string text;
  for (const auto& [subject, findings] : results.checks) {
    for (const DoctorFinding& finding : findings) {
      const std::string level = finding.level == DoctorFinding::Level::fault
                                    ? "FAULT"
                                    : nlohmann::json(finding.level).get<std::string>();
      text += fmt::format("{}{:<8}{:<10} {}\n", prefix, level, sanitize_ascii(subject),
                          sanitize_ascii(finding.text));
      if (finding.remedy.empty()) continue;
      text += fmt::format("{}{:<19}To fix: {}\n", prefix, "", sanitize_ascii(finding.remedy));
    }
  }
  return text;
}

std::string render_checks_json(const std::vector<NodeCheckResults>& nodes) {
  using Json = nlohmann::json;
  Json document = Json::array();
  for (const NodeCheckResults& results : nodes) {
    Json list = Json::array();
    for (const auto& [subject, findings] : results.checks) {
      for (const DoctorFinding& finding : findings) {
        list.push_back({{"subject", subject},
                        {"level", finding.level},
                        {"text", finding.text},
                        {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
      }
    }
    document.push_back({{"node", results.node}, {"ok", !results.has_fault()}, {"findings", list}});
  }
  return document.dump(2, ' ', true, Json::error_handler_t::replace) + '\n';
}

}  // namespace pbsmem
