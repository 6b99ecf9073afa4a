#include "kernel/procfs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "kernel/syscalls.hpp"

namespace pbsmem {
namespace {

constexpr int kFdsPerProcess = 3;
constexpr int kReservedFdCount = 512;

/// One read at offset 0 generates the whole of a /proc file.
template <class Parse>
auto read_and_parse_file(const Fd& file, Parse parse) -> decltype(parse("")) {
  std::array<char, 8192> buffer;
  const ssize_t size = pread(file.get(), buffer.data(), buffer.size(), 0);
  if (size <= 0) return std::nullopt;
  if (size < std::ssize(buffer)) return parse({buffer.data(), static_cast<std::size_t>(size)});
  // A user in a thousand groups has a longer status.
  std::string text(1 << 20, '\0');
  text.resize(std::max<ssize_t>(0, pread(file.get(), text.data(), text.size(), 0)));
  return parse(text);
}

/// Passes each record of a file of any length to `on_record`, until that returns false.
template <class Callback>
bool visit_records(const Fd& file, char separator, Callback on_record) {
  constexpr std::size_t kMaxRecordLength = 4096;
  std::array<char, 16384> buffer;
  std::string record;
  for (bool has_data = false;; has_data = true) {
    const ssize_t size = ::read(file.get(), buffer.data(), buffer.size());
    if (size <= 0) return has_data && size == 0;
    for (std::string_view rest(buffer.data(), size); !rest.empty();) {
      const bool complete = rest.contains(separator);
      record += consume_token(rest, separator).substr(0, kMaxRecordLength - record.size());
      if (!complete) break;
      if (!on_record(record)) return true;
      record.clear();
    }
  }
}

std::vector<pid_t> list_numeric_entries(const std::filesystem::path& directory) {
  std::vector<pid_t> numbers;
  for (const std::string& name : list_directory(directory)) {
    if (const auto number = parse_number<pid_t>(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

std::int64_t get_fd_cache_capacity() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return (static_cast<std::int64_t>(std::min<rlim_t>(files.rlim_cur, 1 << 16)) - kReservedFdCount) /
         kFdsPerProcess;
}

}  // namespace

Bytes get_page_size() {
  static const Bytes page(sysconf(_SC_PAGESIZE));
  return page;
}

std::uint64_t get_ticks_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  const long rate = sysconf(_SC_CLK_TCK);
  return now.tv_sec * rate + now.tv_nsec * rate / 1'000'000'000;
}

ProcFs::ProcFs(std::filesystem::path root, KernelFeatures features)
    : root_(std::move(root)),
      is_live_(root_ == "/proc"),
      features_(features),
      directory_(open_file(root_, O_RDONLY | O_DIRECTORY)),
      loadavg_(openat(directory_.get(), "loadavg", O_RDONLY | O_CLOEXEC)),
      meminfo_(openat(directory_.get(), "meminfo", O_RDONLY | O_CLOEXEC)),
      free_fd_cache_slots_(get_fd_cache_capacity()) {}

std::filesystem::path ProcFs::get_path(pid_t pid, std::string_view name) const {
  return root_ / fmt::to_string(pid) / name;
}

Fd ProcFs::open_process_file(pid_t pid, const char* name) const {
  std::array<char, 48> relative{};
  fmt::format_to_n(relative.data(), relative.size() - 1, "{}/{}", pid, name);
  return Fd(openat(directory_.get(), relative.data(), O_RDONLY | O_CLOEXEC));
}

std::optional<MemInfo> ProcFs::read_meminfo() const {
  return read_and_parse_file(meminfo_, parse_meminfo);
}

Bytes ProcFs::read_shared_size() const {
  if (!is_live_) return read_meminfo().value_or(MemInfo{}).shared;
  struct sysinfo info{};
  sysinfo(&info);
  return Bytes(static_cast<std::int64_t>(info.sharedram * info.mem_unit));
}

std::optional<pid_t> ProcFs::read_last_pid() const {
  return read_and_parse_file(loadavg_, [](std::string_view text) {
    return parse_number<pid_t>(trim_whitespace(text.substr(text.rfind(' ') + 1)));
  });
}

std::vector<pid_t> ProcFs::list_pids() const { return list_numeric_entries(root_); }

bool ProcFs::has_process(pid_t pid) const {
  return is_live_ ? kill(pid, 0) == 0 || errno != ESRCH : read_stat(pid).has_value();
}

std::optional<ProcStat> ProcFs::read_stat(pid_t pid) const {
  return read_and_parse_file(open_process_file(pid, "stat"), parse_stat);
}

std::optional<ProcStatus> ProcFs::read_status(pid_t pid) const {
  return read_and_parse_file(open_process_file(pid, "status"), parse_status);
}

std::optional<ProcLimits> ProcFs::read_limits(pid_t pid) const {
  return read_and_parse_file(open_process_file(pid, "limits"), [](std::string_view text) {
    return std::optional(parse_limits(text));
  });
}

std::optional<Bytes> ProcFs::read_written_to_memory(pid_t pid) const {
  return read_and_parse_file(open_process_file(pid, "io"), [](std::string_view text) {
    return find_keyed_number(text, "wchar:").transform([text](std::int64_t written) {
      return Bytes(written - find_keyed_number(text, "write_bytes:").value_or(0));
    });
  });
}

std::optional<pid_t> ProcFs::find_live_thread(pid_t pid) const {
  for (const pid_t thread : list_numeric_entries(get_path(pid, "task"))) {
    if (read_status(thread).value_or(ProcStatus{}).has_memory) return thread;
  }
  return std::nullopt;
}

bool ProcFs::is_waiting_for_child(pid_t pid) const {
  return read_and_parse_file(
             open_process_file(pid, "wchan"),
             [](std::string_view text) {
               return std::optional(text == "do_wait" || text.contains("sigsuspend"));
             })
      .value_or(false);
}

bool ProcFs::has_same_address_space(pid_t first, pid_t second) const {
  const long order = is_live_ && features_.kcmp ? compare_address_spaces(first, second) : -1;
  if (order >= 0) return order == 0;
  // A fork copies no entries for mapped files, so a true child never has its parent's sizes.
  const auto read_sizes = [this](pid_t pid) {
    return read_and_parse_file(open_process_file(pid, "statm"), [](std::string_view text) {
      return parse_statm(text, get_page_size());
    });
  };
  const auto before = read_sizes(second);
  const auto first_sizes = read_sizes(first);
  return first_sizes && first_sizes->rss > 0_B &&
         (first_sizes == before || first_sizes == read_sizes(second));
}

std::optional<SmapsTotals> ProcFs::read_smaps(pid_t pid) const {
  SmapsAccumulator accumulator;
  const Fd file = open_process_file(pid, features_.smaps_rollup ? "smaps_rollup" : "smaps");
  const bool is_complete = visit_records(file, '\n', [&accumulator](std::string_view line) {
    accumulator.add_line(line);
    return true;
  });
  return is_complete ? std::optional(accumulator.get_totals()) : std::nullopt;
}

std::optional<std::string> ProcFs::read_environment_variable(pid_t pid,
                                                             std::string_view name) const {
  std::optional<std::string> value;
  visit_records(open_process_file(pid, "environ"), '\0', [&](std::string_view entry) {
    if (consume_token(entry, '=') == name) value = entry;
    return !value;
  });
  return value;
}

ProcessFiles::ProcessFiles(const ProcFs& proc, pid_t pid)
    : proc_(proc), pid_(pid), thread_(pid), caches_fds_(proc.free_fd_cache_slots_ > 0) {
  if (caches_fds_) --proc_.free_fd_cache_slots_;
}

ProcessFiles::~ProcessFiles() {
  if (caches_fds_) ++proc_.free_fd_cache_slots_;
}

template <class Parse>
auto ProcessFiles::read_cached_file(Fd& file, pid_t pid, const char* name, Parse parse) {
  const bool reopened = !file;
  if (reopened) file = proc_.open_process_file(pid, name);
  auto value = read_and_parse_file(file, parse);
  if (!caches_fds_) file.reset();
  // A file opened by pid may be a later process's.
  if constexpr (!std::is_same_v<decltype(value), std::optional<ProcStat>>) {
    if (reopened && !read_stat()) value.reset();
  }
  return value;
}

std::optional<Clock::duration> ProcessFiles::read_cpu_time() const {
  // What clock_getcpuclockid returns, without its system call.
  constexpr unsigned kSchedulerClock = 2;
  const auto clock = static_cast<clockid_t>((~static_cast<unsigned>(pid_) << 3) | kSchedulerClock);
  timespec used{};
  if (!proc_.is_live() || clock_gettime(clock, &used) != 0) return std::nullopt;
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

std::optional<ProcStat> ProcessFiles::read_stat() {
  const auto stat = read_cached_file(stat_, pid_, "stat", parse_stat);
  if (stat && !started_) started_ = stat->id.started;
  return stat && stat->id.started == started_ ? stat : std::nullopt;
}

std::optional<ProcStatm> ProcessFiles::read_statm() {
  return read_cached_file(statm_, thread_, "statm",
                          [](std::string_view text) { return parse_statm(text, get_page_size()); });
}

std::optional<ProcStatus> ProcessFiles::read_status() {
  return read_cached_file(status_, thread_, "status", parse_status);
}

bool ProcessFiles::switch_to_live_thread() {
  const auto thread = proc_.find_live_thread(pid_);
  thread_ = thread.value_or(thread_);
  statm_.reset();
  status_.reset();
  return thread.has_value();
}

}  // namespace pbsmem
