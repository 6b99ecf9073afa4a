#include "store/history.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/user.hpp"
#include "codec/record_json.hpp"
#include "store/ledger.hpp"

namespace pbsmem {
namespace {

void visit_submission_fields(auto& submission, const auto& visit_field) {
  visit_field("record_path", submission.record_path);
  visit_field("script_path", submission.script_path);
  visit_field("script_checksum", submission.script_checksum);
  visit_field("local_array_index", submission.local_array_index);
  visit_field("submit_directory", submission.directory);
  visit_field("submit_arguments", submission.arguments);
  visit_field("submit_variables", submission.variables);
}

void remove_expired_history(const std::filesystem::path& directory, WallTime now) {
  constexpr std::size_t kSuffixLength = std::string_view("YYYY-MM.jsonl").size();
  for (const std::string& name : list_directory(directory)) {
    if (name.size() <= kSuffixLength || !name.ends_with(".jsonl")) continue;
    const std::string month = name.substr(name.size() - kSuffixLength, sizeof "YYYY-MM" - 1);
    const auto month_start = parse_rfc3339(month + "-01T00:00:00Z");
    if (month_start && *month_start + std::chrono::days(31) + kHistoryRetention < now) {
      unlink((directory / name).c_str());
    }
  }
}

}  // namespace

std::filesystem::path get_history_directory(const std::filesystem::path& home) {
  return home / ".local/state/pbsmem/ledger";
}

std::filesystem::path get_history_directory() {
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home == '/') return get_history_directory(home);
  return get_history_directory(find_account(geteuid()).value_or(Account{.home = "/"}).home);
}

std::filesystem::path get_history_file(const std::filesystem::path& directory,
                                       const Record& record) {
  return directory / format_ledger_file_name(record, record.end_time.value_or(get_wall_time()));
}

std::string serialize_history_lines(const Record& record, const Submission& submission) {
  std::string lines;
  for (std::size_t index = 0; index < record.nodes.size(); ++index) {
    if (!record.nodes[index].reported) continue;
    auto line = nlohmann::ordered_json::parse(serialize_ledger_line(record, index));
    const Submission& fields =
        index == 0 ? submission : Submission{.script_path = submission.script_path};
    visit_submission_fields(fields, [&line](const char* name, const auto& value) {
      line[name] = value.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(value);
    });
    lines += line.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace) + '\n';
  }
  return lines;
}

Submission parse_submission(std::string_view history_line) {
  const auto line = nlohmann::json::parse(history_line, nullptr, false);
  Submission submission;
  try {
    visit_submission_fields(submission, [&line](const char* name, auto& value) {
      if (line.contains(name) && !line[name].is_null()) line[name].get_to(value);
    });
  } catch (const nlohmann::json::exception&) {
    return {};
  }
  return submission;
}

bool create_history_directory(const std::filesystem::path& directory) {
  const auto home = (directory / "../../../..").lexically_normal();
  struct stat status{};
  if (stat(home.c_str(), &status) != 0 || (geteuid() == 0 && status.st_uid != 0)) return false;
  const mode_t previous_mask = umask(077);
  std::error_code error;  // opening a file in it reports it
  std::filesystem::create_directories(directory, error);
  umask(previous_mask);
  return true;
}

void append_to_history(const std::filesystem::path& directory, const Record& record,
                       const Submission& submission) {
  if (!create_history_directory(directory)) return;
  remove_expired_history(directory, get_wall_time());
  append_lines_under_lock(get_history_file(directory, record), SyncMode::no,
                          [&] { return serialize_history_lines(record, submission); });
}

}  // namespace pbsmem
