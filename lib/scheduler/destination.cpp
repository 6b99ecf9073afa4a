#include "scheduler/destination.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/expand.hpp"

namespace pbsmem {
namespace {

/// A path on a host; on this node if `host` is empty.
struct HostPath {
  std::string host;
  std::string path;
};

HostPath parse_host_path(const std::string& text) {
  const std::size_t colon = text.find(':');
  if (colon == std::string::npos || text.starts_with('/')) return {"", text};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

bool matches_copy_rule(const CopyRule& rule, const HostPath& location) {
  const std::string host = convert_to_lower_case(location.host);
  const std::string pattern = convert_to_lower_case(rule.host);
  const bool matches_wildcard = pattern.starts_with('*') && host.size() >= pattern.size() &&
                                host.ends_with(pattern.substr(1));
  return (matches_wildcard || host == pattern) && location.path.starts_with(rule.from);
}

/// Makes `location` local where the MOM would copy with cp.
HostPath apply_copy_rules(const HostPath& location, const Job& job, const MomConfig& mom) {
  const bool is_local = location.host.empty() || location.host.starts_with("localhost") ||
                        is_same_host(location.host, mom.host.empty() ? job.node : mom.host);
  // Torque applies $usecp to other hosts only; OpenPBS tries it first.
  if (!location.host.empty() &&
      (!is_local || get_adapter(job.scheduler).get_traits().applies_usecp_to_local_host)) {
    for (const CopyRule& rule : mom.copy_rules) {
      if (matches_copy_rule(rule, location))
        return {"", rule.to + location.path.substr(rule.from.size())};
    }
  }
  return {is_local ? "" : location.host, location.path};
}

OutputDestination make_destination(const HostPath& directory, const Job& job,
                                   const std::string& home) {
  std::string path = directory.path;
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  if (directory.host.empty()) {
    // The MOM copies from the user's home.
    if (!path.starts_with('/')) path = path.empty() ? home : home + "/" + path;
    return path.starts_with('/') ? OutputDestination{OutputDestination::Kind::local, path}
                                 : OutputDestination{};
  }
  const std::string owner = job.owner.empty() ? job.user : job.owner.substr(0, job.owner.find('@'));
  return {OutputDestination::Kind::remote, path.empty() ? "." : path, owner + "@" + directory.host};
}

bool has_data_extension(const std::string& file) {
  constexpr std::array<std::string_view, 31> kDataExtensions{
      ".csv",  ".tsv", ".tab",  ".dat", ".json", ".jsonl", ".ndjson", ".xml",
      ".yaml", ".yml", ".html", ".svg", ".pdf",  ".png",   ".gz",     ".bz2",
      ".xz",   ".zst", ".tar",  ".bin", ".fa",   ".fasta", ".fq",     ".fastq",
      ".sam",  ".bam", ".vcf",  ".bed", ".gff",  ".gtf",   ".pdb"};
  const std::string extension =
      convert_to_lower_case(std::filesystem::path(file).extension().native());
  return std::ranges::contains(kDataExtensions, extension);
}

std::string get_parent_directory(const std::string& file) {
  return file.substr(0, file.rfind('/') + 1);
}

/// The attribute that names the file which gets stdout.
const std::string& get_stdout_path(const Job& job) {
  return job.join == "eo" ? job.error_path : job.output_path;
}

/// An interactive job's output path is its terminal; a batch job's log would go to the submit host.
std::string get_log_host(const Job& job) {
  std::string_view owner = job.owner;
  consume_token(owner, '@');
  return job.interactive ? std::string(owner) : parse_host_path(get_stdout_path(job)).host;
}

OutputDestination resolve_log_destination(const Job& job, const MomConfig& mom,
                                          const std::string& home) {
  if (job.interactive && !job.workdir.empty() && !mom.spool_as_final_name) {
    return make_destination(apply_copy_rules({get_log_host(job), job.workdir + "/"}, job, mom), job,
                            home);
  }
  if (job.interactive || get_stdout_path(job).empty())
    return make_destination({"", job.workdir}, job, home);

  const auto is_kept = [&job](char letter) { return job.keep.contains(letter); };
  // OpenPBS's -k d writes straight to the output path instead.
  if (is_kept(job.join == "eo" ? 'e' : 'o') && !is_kept('d') && !mom.spool_as_final_name) {
    return make_destination({}, job, home);
  }
  const HostPath stdout_path = parse_host_path(get_stdout_path(job));
  if (stdout_path.path.starts_with("/dev/") && !stdout_path.path.starts_with("/dev/shm/"))
    return {};

  HostPath file = mom.spool_as_final_name ? HostPath{"", stdout_path.path}
                                          : apply_copy_rules(stdout_path, job, mom);
  if (get_adapter(job.scheduler).get_traits().expands_output_path) {
    // Where Torque cannot expand the path it loses the log, but the record need not be lost too.
    auto expanded = expand_path(file.path, job, home);
    if (!expanded) expanded = expand_path(get_parent_directory(file.path), job, home);
    file = expanded ? HostPath{file.host, *expanded}
                    : apply_copy_rules({stdout_path.host, job.workdir + "/"}, job, mom);
    if (!expanded && job.workdir.empty()) file = {};
  }
  OutputDestination destination =
      make_destination({file.host, get_parent_directory(file.path)}, job, home);
  destination.stdout_is_data = has_data_extension(file.path);
  return destination;
}

}  // namespace

OutputDestination resolve_output_destination(const Job& job, const MomConfig& mom,
                                             const std::string& home,
                                             const std::string& report_dir) {
  OutputDestination logs = resolve_log_destination(job, mom, home);
  if (report_dir.empty()) return logs;

  const std::filesystem::path base = job.workdir.empty() ? home : job.workdir;
  const std::string path =
      report_dir.starts_with("~/") ? home + report_dir.substr(1) : (base / report_dir).string();
  // If the logs are copied to the submit host, so is a directory under the user's files there.
  const auto is_under = [&path](const std::string& parent) {
    return !parent.empty() && path.starts_with(parent + "/");
  };
  const bool is_remote =
      logs.kind == OutputDestination::Kind::remote && (is_under(base) || is_under(home));
  HostPath location = apply_copy_rules({get_log_host(job), path + "/"}, job, mom);
  if (!is_remote) location.host.clear();
  OutputDestination destination = make_destination(location, job, home);
  destination.stdout_is_data = logs.stdout_is_data;
  return destination;
}

}  // namespace pbsmem
