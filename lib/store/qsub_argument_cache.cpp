#include "store/qsub_argument_cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.hpp"
#include "base/user.hpp"
#include "scheduler/server.hpp"
#include "store/spool.hpp"

namespace pbsmem {
namespace {

constexpr const char* kArgumentDirectoryName = "qsub-arguments";
/// The epilogue of a longer job queries the server again.
constexpr std::chrono::days kArgumentRetention{30};

}  // namespace

QsubArgumentCache::QsubArgumentCache(const CheckpointStore& store, const Job& job)
    : path_(store.get_path() / kArgumentDirectoryName /
            fmt::format("{}+{}", sanitize_file_name(get_array_parent_id(job.id)),
                        sanitize_file_name(job.user))),
      is_array_(job.id.contains('[')) {
  mkdir(path_.parent_path().c_str(), 0700);
  file_ = Fd(open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
}

std::optional<StoredQsubArguments> QsubArgumentCache::read_arguments() const {
  const std::string text = file_ ? try_read_file(path_, 16_MiB).value_or("") : "";
  std::optional<StoredQsubArguments> arguments;
  // Each query appends two NUL-terminated fields. A full disk may have truncated the last.
  for (std::string_view rest = text; rest.find('\0') != rest.rfind('\0');) {
    arguments = {std::string(consume_token(rest, '\0')), std::string(consume_token(rest, '\0'))};
    if (!arguments->joined_arguments.empty()) break;
  }
  return arguments;
}

void QsubArgumentCache::append_arguments(const StoredQsubArguments& arguments) const {
  const std::string entry = arguments.joined_arguments + '\0' + arguments.script_arguments + '\0';
  // Later entries must not continue a partial one.
  if (write(file_.get(), entry.data(), entry.size()) != std::ssize(entry)) {
    std::ignore = ftruncate(file_.get(), 0);
  }
}

void QsubArgumentCache::unlink_file() const {
  if (file_ && !is_array_) unlink(path_.c_str());
}

void prefetch_qsub_arguments(const CheckpointStore& store, const Checkpoint& checkpoint) {
  unlink_expired_files(store.get_path() / kArgumentDirectoryName, kArgumentRetention);
  Job job = checkpoint.job;
  const QsubArgumentCache cache(store, job);
  // An epilogue removes the checkpoint before the file, so one of the two processes removes it.
  if (!path_exists(store.get_jobs_directory() / checkpoint.key)) return cache.unlink_file();
  if (!cache.read_arguments().value_or(StoredQsubArguments{}).joined_arguments.empty()) return;
  job.client_dir = find_client_dir(job);
  const auto user = find_account(job.user);
  if (!user) return;  // the epilogue logs it
  switch_user(*user, job.group);
  cache.append_arguments(query_qsub_arguments(job));
}

}  // namespace pbsmem
