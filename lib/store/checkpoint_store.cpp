#include "store/checkpoint_store.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <expected>
#include <mutex>

#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/message.hpp"

namespace pbsmem {
namespace {

constexpr int kCheckpointMessageKind = 7;
constexpr const char* kQuarantineDirectoryName = "unreadable";

std::expected<Checkpoint, std::string> read_checkpoint(const std::filesystem::path& path) {
  try {
    const Fd file = open_file(path, O_RDONLY | O_NONBLOCK);
    Checkpoint checkpoint = decode_message(read_all(file.get(), kMaxMessageSize, path)).checkpoint;
    if (checkpoint.key == path.filename() && is_job_id(checkpoint.job.id)) return checkpoint;
    return std::unexpected(fmt::format("key '{}' or job id '{}' does not match the file name",
                                       checkpoint.key, checkpoint.job.id));
  } catch (const Error& error) {
    return std::unexpected(error.what());
  }
}

}  // namespace

const std::string& get_boot_id() {
  static const std::string kBootId(
      trim_whitespace(try_read_file("/proc/sys/kernel/random/boot_id", 1_KiB).value_or("")));
  return kBootId;
}

void acquire_file_lock(const Fd& file, const std::filesystem::path& path, Deadline deadline) {
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) throw_errno(fmt::format("flock {}", path.native()));
    if (Clock::now() >= deadline) throw Error(fmt::format("flock {} timed out", path.native()));
    usleep(1000);
  }
}

std::string quarantine_file(const std::filesystem::path& state_directory,
                            const std::filesystem::path& file, std::string_view cause) {
  const auto directory = state_directory / kQuarantineDirectoryName;
  mkdir(directory.c_str(), 0700);
  auto target = directory / file.filename();
  for (int copy = 2; access(target.c_str(), F_OK) == 0; ++copy) {
    target = directory / fmt::format("{}.{}", file.filename().native(), copy);
  }
  const bool is_moved = rename(file.c_str(), target.c_str()) == 0;
  return fmt::format("cannot read {}: {}; it is kept as {}", file.native(), cause,
                     (is_moved ? target : file).native());
}

std::size_t count_quarantined_files(const std::filesystem::path& state_directory) {
  return list_directory(state_directory / kQuarantineDirectoryName).size();
}

CheckpointStore::CheckpointStore(std::filesystem::path path) : path_(std::move(path)) {
  // Users traverse it to reach their spool directory and their query socket.
  make_root_directory(path_, 0711);
  make_root_directory(get_jobs_directory(), 0700);
}

Fd CheckpointStore::acquire_lock(Deadline deadline) const {
  Fd directory = open_file(get_jobs_directory(), O_RDONLY | O_DIRECTORY);
  acquire_file_lock(directory, get_jobs_directory(), deadline);
  return directory;
}

void CheckpointStore::save_checkpoint(const Checkpoint& checkpoint, SyncMode sync) const {
  replace_file(get_jobs_directory() / checkpoint.key,
               encode_message({kCheckpointMessageKind, checkpoint}), 0600, sync);
}

void CheckpointStore::remove_checkpoint(const std::string& key) const {
  unlink((get_jobs_directory() / key).c_str());
}

LoadedCheckpoints CheckpointStore::load_checkpoints(const std::string& job_id) const {
  const auto is_selected = [&job_id](const std::string& name) {
    return job_id.empty() || name.starts_with(job_id + "+");
  };
  for (const std::string& name : list_directory(path_ / kQuarantineDirectoryName)) {
    const auto file = path_ / kQuarantineDirectoryName / name;
    // Unlike rename(), link() does not replace a checkpoint that was written since.
    if (is_selected(name) && read_checkpoint(file) &&
        link(file.c_str(), (get_jobs_directory() / name).c_str()) == 0) {
      unlink(file.c_str());
    }
  }
  LoadedCheckpoints loaded;
  for (const std::string& name : list_directory(get_jobs_directory())) {
    const auto file = get_jobs_directory() / name;
    if (name.starts_with('.')) {
      // A temporary file of replace_file(), whose writer was killed unless it is recent.
      std::error_code error;
      const auto write_time = std::filesystem::last_write_time(file, error);
      if (!error && write_time < std::chrono::file_clock::now() - 1min) remove_checkpoint(name);
    } else if (is_selected(name)) {
      if (auto checkpoint = read_checkpoint(file)) {
        loaded.checkpoints.push_back(*std::move(checkpoint));
      } else if (access(file.c_str(), F_OK) == 0) {
        loaded.errors.push_back(quarantine_file(path_, file, checkpoint.error()));
      }
    }
  }
  std::ranges::sort(loaded.checkpoints, {}, [](const Checkpoint& checkpoint) {
    return std::pair(checkpoint.boot_id == get_boot_id(), checkpoint.start);
  });
  return loaded;
}

struct CheckpointWriter::SharedState {
  std::mutex mutex;
  std::uint64_t last_sequence_number = 0;
};

CheckpointWriter::CheckpointWriter(CheckpointStore store, std::string key)
    : store_(std::move(store)), key_(std::move(key)), shared_(std::make_shared<SharedState>()) {}

CheckpointWriter::WriteOperation CheckpointWriter::make_ordered_operation(
    WriteOperation operation) {
  return [shared = shared_, number = ++operation_count_, operation = std::move(operation)] {
    const std::lock_guard lock(shared->mutex);
    if (number < shared->last_sequence_number) return;
    shared->last_sequence_number = number;
    operation();
  };
}

CheckpointWriter::WriteOperation CheckpointWriter::make_save_operation(Checkpoint checkpoint,
                                                                       SyncMode sync) {
  return make_ordered_operation([store = store_, checkpoint = std::move(checkpoint), sync] {
    store.save_checkpoint(checkpoint, sync);
  });
}

CheckpointWriter::WriteOperation CheckpointWriter::make_remove_operation() {
  return make_ordered_operation([store = store_, key = key_] { store.remove_checkpoint(key); });
}

}  // namespace pbsmem
