#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

#include "mom.hpp"

namespace mom {
namespace {

void apply_assignments(std::map<std::string, std::string>& keys, const StringList& assignments) {
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    keys[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
}

}  // namespace

Job::Job(std::string home, std::string id) : home_(std::move(home)), id_(std::move(id)) {
  keys_ = {
      {"scheduler", "torque"},
      {"script", ""},  // its text
      {"shell", "/bin/sh"},
      {"euser", "alice"},
      {"egroup", "alice"},
      {"uid", "61001"},  // the gid too
      {"home", "/"},
      {"workdir", "/"},
      {"path", "/bin:/usr/bin"},
      {"request", "nodes=1"},
      {"used", "cput=00:00:00,vmem=0kb,walltime=00:00:00,mem=0kb"},
      {"hosts", "node1"},  // a name for each core, joined by +
      {"node_index", "0"},
      {"skip", ""},                 // hooks that do not run, joined by +
      {"prologue_arguments", "8"},  // older versions pass fewer
      {"epilogue_arguments", "11"},
      {"early_job_file", "0"},  // 1: the .JB is there for the prologue
      {"overlap", "0"},         // 1: the daemon does not wait for the prologue
      {"node_file", "1"},
      {"session", "0"},
      {"status", "0"},
      {"Job_Name", "job"},
      {"queue", "batch"},
      {"Join_Path", "n"},
      {"Keep_Files", "n"},
      {"Output_Path", "localhost:/dev/null"},
      {"start_time", std::to_string(std::time(nullptr))},
  };
  apply_assignments(keys_, split_string(read_file(home_ + "/keys/" + id_), '\0'));
}

void Job::update_keys(const StringList& assignments) {
  apply_assignments(keys_, assignments);
  std::string text;
  for (const auto& [key, value] : keys_) text.append(key).append("=").append(value) += '\0';
  write_file(home_ + "/keys/" + id_, text, 0600);
}

void Job::remove_files() const {
  for (int task = 1; unlink(get_file_path(".TK/" + std::to_string(task)).c_str()) == 0;) ++task;
  for (const std::string& path : {get_file_path(".JB"), get_file_path(".SC"), get_file_path(".TK"),
                                  get_node_file_path(), home_ + "/keys/" + id_}) {
    std::remove(path.c_str());
  }
}

std::string Job::operator[](const std::string& key) const {
  const auto found = keys_.find(key);
  return found == keys_.end() ? "" : found->second;
}

std::string Job::get_file_prefix() const {
  std::string name = id_;
  if (!is_openpbs()) {
    std::ranges::replace(name, '[', '-');
    std::erase(name, ']');
  }
  return name;
}

std::string Job::get_file_path(const std::string& suffix) const {
  return home_ + "/mom_priv/jobs/" + get_file_prefix() + suffix;
}

std::string Job::get_log_path(int descriptor) const {
  const std::string joined = (*this)["Join_Path"];
  const bool output = joined == "oe" || (joined != "eo" && descriptor == STDOUT_FILENO);
  const std::string destination = (*this)[output ? "Output_Path" : "Error_Path"];
  const bool kept = (*this)["Keep_Files"].contains(output ? 'o' : 'e');
  if (kept || destination == "head:/dev/null") return destination.substr(destination.find(':') + 1);
  return home_ + "/spool/" + id_ + (output ? ".OU" : ".ER");
}

std::map<std::string, std::string> Job::parse_request() const {
  std::map<std::string, std::string> resources;
  apply_assignments(resources, split_string((*this)["request"], ','));
  return resources;
}

}  // namespace mom
