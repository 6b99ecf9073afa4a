// STATE_DIR/qsub-arguments: the server's replies about how running jobs were submitted. The query
// is made as a job starts, so that its epilogue need not wait for the server.
#pragma once

#include "base/file.hpp"
#include "scheduler/submission.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

/// One job's file, which the tasks of an array share. For root, except that append_arguments()
/// also works after switch_user(). If the file cannot be opened, nothing is cached.
class QsubArgumentCache {
 public:
  /// Creates the file if necessary.
  QsubArgumentCache(const CheckpointStore& store, const Job& job);

  /// Absent until a query has ended. Empty if every query failed.
  std::optional<StoredQsubArguments> read_arguments() const;
  void append_arguments(const StoredQsubArguments& arguments) const;
  /// For a finished job. An array's file stays for its other tasks.
  void unlink_file() const;

 private:
  std::filesystem::path path_;
  bool is_array_ = false;
  Fd file_;
};

/// Fills the cache for a registered job, unless that is done, and deletes expired files. Can block,
/// and switches to the job's user irreversibly. Throws Error.
void prefetch_qsub_arguments(const CheckpointStore& store, const Checkpoint& checkpoint);

}  // namespace pbsmem
