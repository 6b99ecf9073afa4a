// The node's state directory, and the checkpoints of running jobs in it.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <vector>

#include "base/file.hpp"
#include "model/checkpoint.hpp"

namespace pbsmem {

/// Differs between two boots of the node.
const std::string& get_boot_id();

/// Locks `file` exclusively until it is closed. Throws Error, which names `path`, at `deadline`.
void acquire_file_lock(const Fd& file, const std::filesystem::path& path, Deadline deadline);

/// Moves `file` to `state_directory`/unreadable, where nothing deletes it. Returns a log message
/// that includes `cause`.
std::string quarantine_file(const std::filesystem::path& state_directory,
                            const std::filesystem::path& file, std::string_view cause);

std::size_t count_quarantined_files(const std::filesystem::path& state_directory);

struct LoadedCheckpoints {
  std::vector<Checkpoint> checkpoints;  ///< oldest first
  std::vector<std::string> errors;      ///< for the caller to log
};

class CheckpointStore {
 public:
  /// Creates the directory if necessary. Throws Error if anyone but root could modify it.
  explicit CheckpointStore(std::filesystem::path path);

  const std::filesystem::path& get_path() const { return path_; }
  std::filesystem::path get_socket_path() const { return path_ / "socket"; }
  std::filesystem::path get_pid_file_path() const { return path_ / "pid"; }
  std::filesystem::path get_jobs_directory() const { return path_ / "jobs"; }

  /// Serializes sampler startup. Throws Error at `deadline`.
  Fd acquire_lock(Deadline deadline) const;

  void save_checkpoint(const Checkpoint& checkpoint, SyncMode sync = SyncMode::no) const;
  void remove_checkpoint(const std::string& key) const;
  /// Only one job's if `job_id` is not empty. An unreadable checkpoint is quarantined, and restored
  /// by the first later call that can read it.
  LoadedCheckpoints load_checkpoints(const std::string& job_id = {}) const;

 private:
  std::filesystem::path path_;
};

/// Orders the writes of one checkpoint across threads: an operation is skipped if one that was
/// created later has already run.
class CheckpointWriter {
 public:
  using WriteOperation = std::function<void()>;

  CheckpointWriter(CheckpointStore store, std::string key);

  /// The operation throws Error.
  WriteOperation make_save_operation(Checkpoint checkpoint, SyncMode sync);
  WriteOperation make_remove_operation();
  bool has_operations() const { return operation_count_ > 0; }

 private:
  struct SharedState;
  WriteOperation make_ordered_operation(WriteOperation operation);

  CheckpointStore store_;
  std::string key_;
  std::shared_ptr<SharedState> shared_;
  std::uint64_t operation_count_ = 0;
};

}  // namespace pbsmem
