#include "kernel/cgroup.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kNegligibleSize = 1_MiB;

std::string_view read_file_from_start(const Fd& file, std::span<char> buffer) {
  const ssize_t size = file ? pread(file.get(), buffer.data(), buffer.size(), 0) : 0;
  return {buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

std::optional<Bytes> convert_to_optional_size(std::optional<std::int64_t> count) {
  return count.transform([](std::int64_t value) { return Bytes(value); });
}

std::optional<Bytes> read_counter(const Fd& file) {
  std::array<char, 32> buffer{};
  return convert_to_optional_size(
      parse_number<std::int64_t>(trim_whitespace(read_file_from_start(file, buffer))));
}

CgroupUsage parse_memory_stat(std::string_view text, CgroupVersion version) {
  const bool is_v2 = version == CgroupVersion::v2;
  // v1 lists the cgroup's own counters first, and then those that include its descendants.
  if (!is_v2) text.remove_prefix(std::min(text.size(), text.find("total_")));
  const auto find_size = [text](std::string_view key) {
    return convert_to_optional_size(find_keyed_number(text, key));
  };
  const auto get_size = [&](std::string_view key) { return find_size(key).value_or(0_B); };
  CgroupUsage usage;
  if (is_v2) {
    // Before Linux 5.18 there is no sum of the kernel's memory.
    const auto kernel = find_size("kernel").or_else([&] {
      return std::optional(get_size("kernel_stack") + get_size("pagetables") + get_size("slab"));
    });
    usage = {get_size("anon"),
             get_size("shmem"),
             get_size("file_mapped"),
             find_size("pagetables"),
             get_size("file") + kernel.value_or(0_B) + get_size("sock"),
             0_B - get_size("swapcached")};
  } else {
    const Bytes cache = get_size("total_cache");
    // Before Linux 4.12, shmem is the cache that is on no file LRU list and not locked.
    const auto shared = find_size("total_shmem").or_else([&] {
      return std::optional(cache - get_size("total_active_file") - get_size("total_inactive_file") -
                           get_size("total_unevictable"));
    });
    usage = {get_size("total_rss"),
             std::max(0_B, shared.value_or(0_B)),
             get_size("total_mapped_file"),
             std::nullopt,
             cache,
             get_size("total_swap")};
  }
  usage.mapped_file = std::max(0_B, usage.mapped_file - usage.shared);
  usage.other = std::max(0_B, usage.other - usage.shared);
  return usage;
}

}  // namespace

std::optional<MemoryCgroup> MemoryCgroup::open_directory(const std::filesystem::path& directory,
                                                         bool is_own) {
  const auto open_control_file = [&directory](const char* name, int access_mode = O_RDONLY) {
    return Fd(open((directory / name).c_str(), access_mode | O_CLOEXEC));
  };
  MemoryCgroup cgroup;
  cgroup.directory_ = directory;
  cgroup.stat_ = open_control_file("memory.stat");
  cgroup.total_ = open_control_file("memory.current");
  cgroup.swap_ = open_control_file("memory.swap.current");
  if (!cgroup.total_) {
    cgroup.version_ = CgroupVersion::v1;
    cgroup.total_ = open_control_file("memory.usage_in_bytes");
    cgroup.kernel_ = open_control_file("memory.kmem.usage_in_bytes");
  }
  if (!cgroup.stat_ || !cgroup.total_) return std::nullopt;
  // From Linux 6.12 a write resets memory.peak, for that descriptor only.
  const bool is_v2 = cgroup.version_ == CgroupVersion::v2;
  const char* mark_name = is_v2 ? "memory.peak" : "memory.max_usage_in_bytes";
  if (is_v2 || is_own) cgroup.mark_ = open_control_file(mark_name, O_RDWR);
  cgroup.can_reset_mark_ = static_cast<bool>(cgroup.mark_);
  if (!cgroup.mark_) cgroup.mark_ = open_control_file(mark_name);
  cgroup.limit_ = cgroup.read_limit().value_or(kMaxSize);
  return cgroup;
}

std::optional<CgroupUsage> MemoryCgroup::read_usage() {
  constexpr int kMaxAttemptCount = 4;
  std::array<char, 8192> buffer;
  CgroupUsage usage;
  // The files cannot be read atomically, so they are read until the total stays the same.
  for (int attempt = 0; attempt < kMaxAttemptCount; ++attempt) {
    const std::string_view stat = read_file_from_start(stat_, buffer);
    usage = parse_memory_stat(stat, version_);
    usage.other += read_counter(kernel_).value_or(0_B);
    usage.high_water_mark = read_counter(mark_);
    const auto total = read_counter(total_);
    if (stat.empty() || !total) return std::nullopt;
    usage.total = *total;
    usage.total_change = *total - std::exchange(previous_usage_.total, *total);
    if (std::max(usage.total_change, 0_B - usage.total_change) <= kNegligibleSize) break;
  }
  usage.swap = std::max(0_B, usage.swap + read_counter(swap_).value_or(0_B));
  const Bytes mark = usage.high_water_mark.value_or(0_B);
  usage.has_mark_risen = mark > std::exchange(previous_mark_, mark);
  if (can_reset_mark_ && mark - usage.total > kNegligibleSize) {
    can_reset_mark_ = pwrite(mark_.get(), "0", 1, 0) == 1;
    previous_mark_ = read_counter(mark_).value_or(mark);
  }
  skipped_read_count_ = 0;
  return previous_usage_ = usage;
}

std::optional<CgroupUsage> MemoryCgroup::read_usage_if_changed() {
  // The node's reclaim can also replace page cache with memory at a constant total.
  constexpr int kMaxSkippedReadCount = 7;
  if (++skipped_read_count_ > kMaxSkippedReadCount || !is_total_unchanged()) return read_usage();
  previous_usage_.has_mark_risen = false;
  if (can_reset_mark_) previous_usage_.high_water_mark = previous_usage_.total;
  return previous_usage_;
}

bool MemoryCgroup::is_total_unchanged() const {
  const Bytes previous_total = previous_usage_.total;
  if (previous_total > limit_ - limit_ / 8) return false;
  const auto total = read_counter(total_);
  return total > previous_total - kNegligibleSize && total < previous_total + kNegligibleSize &&
         read_counter(mark_).value_or(kMaxSize) < previous_mark_ + kNegligibleSize;
}

std::optional<Bytes> read_cgroup_limit(const std::filesystem::path& file) {
  const auto limit = convert_to_optional_size(parse_number<std::int64_t>(read_control_file(file)));
  // v1 represents "unlimited" by a number near 2^63.
  return limit < 65536_TiB ? limit : std::nullopt;
}

std::optional<Bytes> MemoryCgroup::read_limit() const {
  return read_cgroup_limit(
      directory_ / (version_ == CgroupVersion::v2 ? "memory.max" : "memory.limit_in_bytes"));
}

std::optional<CgroupOom> MemoryCgroup::read_oom_kill() const {
  const std::string events = read_control_file(
      directory_ / (version_ == CgroupVersion::v2 ? "memory.events" : "memory.oom_control"));
  if (find_keyed_number(events, "oom_kill").value_or(0) == 0) return std::nullopt;
  const auto has_failed_charge = [this](const char* name) {
    return parse_number<std::int64_t>(read_control_file(directory_ / name)) > 0;
  };
  const bool at_own_limit = find_keyed_number(events, "oom") > 0 ||
                            has_failed_charge("memory.failcnt") ||
                            has_failed_charge("memory.memsw.failcnt");
  return CgroupOom{at_own_limit, at_own_limit ? read_limit() : std::nullopt};
}

}  // namespace pbsmem
