#include <fmt/format.h>
#include <unistd.h>

#include <set>

#include "admin/doctor.hpp"
#include "base/command.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kTestJobSize = 64_MiB;
constexpr Bytes kTestJobTolerance = kTestJobSize / 50 + 10_MiB;

std::optional<Bytes> measure_test_job(const Installation& installation) {
  // dd fills its buffer and then holds it, blocked on a full pipe.
  const std::string job =
      fmt::format("dd if=/dev/zero bs={} count=1 iflag=fullblock | {{ head -c 1; sleep 0.3; }}",
                  kTestJobSize.count());
  const TemporaryDirectory directory(fs::temp_directory_path());
  // The defaults, since the site's configuration may turn the record off.
  const auto result = run_command(
      {"env", "-i", "PATH=/usr/bin:/bin",
       "PBSMEM_CONFIG=" + directory.get_path().string() + "/none", installation.get_cli_path(),
       "run", "-o", directory.get_path(), "--", "sh", "-c", job},
      Clock::now() + 30s);
  if (!result) throw Error("the test job timed out after 30 s");
  for (const auto& entry : fs::directory_iterator(directory.get_path())) {
    if (entry.path().extension() == ".json")
      return parse_record(read_file(entry, 16_MiB)).peaks.rss;
  }
  throw Error(fmt::format("the test job wrote no record: {}", trim_whitespace(result->errors)));
}

}  // namespace

DoctorFindings check_mailer(const std::vector<Config>& configs) {
  std::set<std::string> mailers;
  for (const Config& config : configs) {
    // A sister node mails under `alert = log` too.
    if (config.policy >= PolicyMode::warn || config.alert != AlertMode::none)
      mailers.insert(config.mail_command);
  }
  if (mailers.empty()) return {make_success_finding("none is sent with these settings")};
  DoctorFindings findings;
  for (std::string_view command : mailers) {
    // A bare name is resolved on the MOM's PATH.
    const std::string program = fs::path("/usr/bin") / consume_token(command, ' ');
    findings.push_back(fs::is_regular_file(program) && access(program.c_str(), X_OK) == 0
                           ? make_success_finding(program + " is executable")
                           : make_fault(program + " is not a program, so pbsmem cannot mail users",
                                        "install a sendmail program, or set mail_command"));
  }
  return findings;
}

DoctorFindings check_kernel(const KernelFeatures& features, bool process_events) {
  std::vector<std::string_view> working;
  std::vector<std::string_view> missing;
  (features.smaps_rollup ? working : missing).emplace_back("smaps_rollup");
  (features.rss_anon ? working : missing).emplace_back("RssAnon");
  (features.pidfd ? working : missing).emplace_back("pidfd");
  (features.kcmp ? working : missing).emplace_back("kcmp");
  if (process_events) working.emplace_back("process events");

  DoctorFindings findings;
  if (!working.empty())
    findings.push_back(make_success_finding(fmt::format("working: {}", fmt::join(working, ", "))));
  if (!missing.empty()) {
    findings.push_back(make_success_finding(
        fmt::format("missing, with a fallback: {}", fmt::join(missing, ", "))));
  }
  if (!process_events) {
    findings.push_back(
        make_warning("no process events, so short-lived and daemonized processes can be missed",
                     "run the MOM outside any container, on a kernel with CONFIG_PROC_EVENTS "
                     "and CONFIG_TASK_XACCT"));
  }
  return findings;
}

DoctorFindings check_measurement(const Installation& installation) {
  const auto peak = measure_test_job(installation);
  const std::string text =
      fmt::format("a job holding {} was measured at {}", format_bytes(kTestJobSize),
                  peak ? format_bytes(*peak) : "nothing");
  if (peak && *peak >= kTestJobSize - kTestJobTolerance &&
      *peak <= kTestJobSize + kTestJobTolerance) {
    return {make_success_finding(text)};
  }
  return {make_fault(text, "check that /proc is mounted and shows every process")};
}

}  // namespace pbsmem
