#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <set>

#include "admin/doctor.hpp"
#include "base/error.hpp"
#include "base/file.hpp"
#include "base/subprocess.hpp"
#include "base/user.hpp"

namespace pbsmem {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kMinFreeSpace = 16_MiB;

/// Returns the file system kind of the directory or of its nearest parent: "memory", "NFS" or
/// "disk". Throws if unusable.
std::string probe_directory(fs::path directory) {
  for (const fs::path& made : {directory, directory / "jobs"}) {
    const auto violation = fs::is_directory(made) ? check_root_ownership(made) : std::nullopt;
    if (violation) throw Error(*violation);
  }
  while (!path_exists(directory) && directory.has_relative_path())
    directory = directory.parent_path();
  if (!fs::is_directory(directory)) throw Error(directory.string() + " is not a directory");

  struct statfs mount{};
  if (statfs(directory.c_str(), &mount) != 0) throw_errno(directory);
  const Bytes free_space(static_cast<std::int64_t>(mount.f_bfree * mount.f_bsize));
  if (mount.f_blocks != 0 && free_space < kMinFreeSpace)
    throw Error(fmt::format("only {} is free", format_bytes(free_space)));

  std::string probe_path = directory / ".doctor-XXXXXX";
  const Fd file(mkostemp(probe_path.data(), O_CLOEXEC));
  if (!file) throw_errno("cannot create a file in it");
  const auto violation = check_root_ownership(probe_path);
  unlink(probe_path.c_str());
  if (violation) throw Error(*violation);

  if (mount.f_type == TMPFS_MAGIC || mount.f_type == RAMFS_MAGIC) return "memory";
  return mount.f_type == NFS_SUPER_MAGIC ? "NFS" : "disk";
}

DoctorFinding check_directory(std::string_view key, const fs::path& directory) {
  const std::string subject = fmt::format("{} {}", key, directory.string());
  std::string file_system_kind;
  try {
    file_system_kind =
        ForkedTask([&] { return probe_directory(directory); }).wait_for_result(Clock::now() + 5s);
  } catch (const Error& error) {
    return make_fault(
        fmt::format("{}: {}", subject, error.what()),
        fmt::format("fix that, or set {} to a directory with free space that root alone can write",
                    key));
  }
  if (key == "ledger_dir" && file_system_kind == "memory") {
    return make_fault(subject + " is in memory (tmpfs), so the ledger is lost at reboot",
                      "set ledger_dir to a directory on a disk or a shared file system");
  }
  if (key == "state_dir" && file_system_kind == "NFS") {
    return make_warning(subject + " is on NFS, and nodes must not share it",
                        "set state_dir to a local directory; only ledger_dir can be shared");
  }
  return make_success_finding(subject + " is usable");
}

DoctorFinding check_metrics_file(const fs::path& path) {
  const std::string subject = fmt::format("metrics_file {}", path.native());
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0) {
    return make_fault(
        subject + " is not in a writable directory",
        "set metrics_file to a file in the directory of node_exporter's textfile collector");
  }
  if (path.extension() == ".prom") return make_success_finding(subject + " is usable");
  return make_warning(subject + " is ignored by node_exporter", "use a name that ends in .prom");
}

}  // namespace

DoctorFindings check_storage(const std::vector<Config>& configs) {
  DoctorFindings findings{check_directory("state_dir", configs.front().state_dir)};
  std::set<fs::path> ledgers;
  for (const Config& config : configs) ledgers.insert(config.ledger_dir);
  for (const fs::path& ledger : ledgers) findings.push_back(check_directory("ledger_dir", ledger));
  const Config& config = configs.front();
  if (!config.ledger_group.empty() && !find_group_id(config.ledger_group)) {
    findings.push_back(
        make_fault(fmt::format("ledger_group {} is not a group on this node", config.ledger_group),
                   "create the group, or correct ledger_group"));
  }
  if (!config.metrics_file.empty()) findings.push_back(check_metrics_file(config.metrics_file));
  return findings;
}

}  // namespace pbsmem
