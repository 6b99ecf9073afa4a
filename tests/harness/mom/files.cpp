// The files that a MOM stores for a job.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdint>

#include "mom.hpp"

namespace mom {
namespace {

/// In the order in which they are stored.
constexpr std::array kAttributes{"Job_Name",    "Job_Owner",     "queue",      "Account_Name",
                                 "Error_Path",  "exec_host",     "exec_host2", "exec_vnode",
                                 "interactive", "Join_Path",     "Keep_Files", "Output_Path",
                                 "schedselect", "Variable_List", "euser",      "egroup",
                                 "umask",       "start_time",    "run_count"};

std::string format_xml_element(const std::string& name, const std::string& value) {
  std::string text = "<" + name + " flags=\"1\">";
  for (const char c : value) {
    text += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return text + "</" + name + ">\n";
}

std::string serialize_xml_job(const Job& job) {
  std::string text = "<?xml version=\"1.0\"?>\n<job>\n<jobid>" + job.get_id() + "</jobid>\n";
  text += "<attributes>\n";
  for (const char* name : kAttributes) {
    if (!job[name].empty()) text += format_xml_element(name, job[name]);
  }
  text += "<Resource_List>\n";
  for (const auto& [name, value] : job.parse_request()) text += format_xml_element(name, value);
  return text + "</Resource_List>\n</attributes>\n</job>\n";
}

std::string encode_int32s(const std::vector<std::size_t>& values) {
  std::string bytes;
  for (const std::size_t value : values) {
    const auto narrow = static_cast<std::int32_t>(value);
    bytes.append(reinterpret_cast<const char*>(&narrow), sizeof narrow);
  }
  return bytes;
}

/// A struct svrattrl: pointers, then sizes and flags, then the three strings.
std::string encode_binary_attribute(const std::string& name, const std::string& resource,
                                    const std::string& value) {
  const std::string pointers(80, '\0');
  const std::string data = name + '\0' + (resource.empty() ? "" : resource + '\0') + value + '\0';
  const std::size_t total = pointers.size() + 6 * sizeof(std::int32_t) + data.size();
  const std::size_t resource_size = resource.empty() ? 0 : resource.size() + 1;
  return pointers + encode_int32s({total, name.size() + 1, resource_size, value.size() + 1, 1, 0}) +
         data;
}

std::string serialize_binary_job(const Job& job) {
  constexpr int kEndOfAttributes = -711;
  std::string bytes = std::string(40, '\0') + job.get_id() + std::string(600, '\0');
  for (const char* name : kAttributes) {
    if (!job[name].empty()) bytes += encode_binary_attribute(name, "", job[name]);
  }
  for (const auto& [name, value] : job.parse_request()) {
    bytes += encode_binary_attribute("Resource_List", name, value);
  }
  return bytes + std::string(80, '\0') +
         encode_int32s({static_cast<std::size_t>(kEndOfAttributes), 0, 0, 0, 0, 0});
}

}  // namespace

void write_start_files(const Job& job) {
  if (job["interactive"].empty()) write_file(job.get_file_path(".SC"), job["script"], 0755);
  if (job["node_file"] == "1")
    write_file(job.get_node_file_path(), join_strings(split_string(job["hosts"], '+'), '\n'), 0644);
}

void write_job_file(const Job& job) {
  write_file(job.get_file_path(".JB"),
             job.is_openpbs() ? serialize_binary_job(job) : serialize_xml_job(job), 0600);
}

void write_task(const Job& job, int task, pid_t session, std::optional<int> status) {
  constexpr std::size_t kRecordSize = 1136;
  constexpr std::size_t kNumbersOffset = 1048;
  std::string record = job.get_id();
  record.resize(kNumbersOffset);
  const bool shell = task == 1 && !job.is_sister();
  record += encode_int32s({0, shell ? 0U : 1U, static_cast<std::size_t>(task), status ? 2U : 1U,
                           static_cast<std::size_t>(session),
                           static_cast<std::size_t>(status.value_or(0))});
  record.resize(kRecordSize);
  if (job.is_openpbs()) {
    mkdir(job.get_file_path(".TK").c_str(), 0700);
    write_file(job.get_file_path(".TK/" + std::to_string(task)), record, 0600);
    return;
  }
  const int table = open(job.get_file_path(".TK").c_str(), O_WRONLY | O_CREAT, 0600);
  lseek(table, static_cast<off_t>(task * kRecordSize), SEEK_SET);
  write_all(table, record);
  close(table);
}

}  // namespace mom
