#include "kernel/proc_parse.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace pbsmem {
namespace {

/// Removes and returns the first number of `text`, after any blanks.
template <class Number = std::int64_t>
std::optional<Number> consume_number(std::string_view& text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

/// Bounded, so that no sum of such sizes overflows.
Bytes multiply_size_saturating(std::int64_t count, Bytes unit) {
  return unit * std::clamp<std::int64_t>(count, 0, (65536_TiB).count() / unit.count());
}

Bytes parse_kibibytes(std::string_view value) {
  return multiply_size_saturating(consume_number(value).value_or(0), 1_KiB);
}

/// Whether a mapping's header in smaps names shared memory rather than a file on disk.
bool is_shared_memory_mapping(std::string_view header) {
  const std::string_view path = header.substr(std::min(header.find('/'), header.size()));
  return std::ranges::any_of(std::array{"/dev/shm/", "/run/shm/", "/SYSV", "/dev/zero", "/memfd:"},
                             [path](const char* prefix) { return path.starts_with(prefix); });
}

}  // namespace

std::optional<ProcStat> parse_stat(std::string_view text) {
  // The name may hold anything, parentheses included.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  std::string_view rest = text.substr(std::min(close + 2, text.size()));
  std::array<std::string_view, 39> field;  // numbered as in proc(5)
  for (std::size_t i = 3; i < field.size(); ++i) field[i] = consume_token(rest, ' ');
  if (field.back().empty()) return std::nullopt;
  const auto parse_int_field = [&](std::size_t i) {
    return parse_number<int>(field[i]).value_or(0);
  };
  const auto parse_unsigned_field = [&](std::size_t i) {
    return parse_number<std::uint64_t>(field[i]).value_or(0);
  };
  constexpr std::uint64_t kForkNoExec = 0x40;
  constexpr std::uint64_t kKernelThread = 0x200000;
  return ProcStat{
      .id = {parse_number<pid_t>(trim_whitespace(text.substr(0, open))).value_or(0),
             parse_unsigned_field(22)},
      .name = ProcessName(text.substr(open + 1, close - open - 1)),
      .parent = parse_int_field(4),
      .session = parse_int_field(6),
      .threads = parse_int_field(20),
      .zombie = field[3] == "Z" || field[3] == "X",
      .never_execed = (parse_unsigned_field(9) & kForkNoExec) != 0,
      .kernel_thread = (parse_unsigned_field(9) & kKernelThread) != 0,
      .secondary_thread = parse_int_field(38) == -1,
      .faults = static_cast<std::int64_t>(parse_unsigned_field(10) + parse_unsigned_field(12)),
      .reaped_faults =
          static_cast<std::int64_t>(parse_unsigned_field(11) + parse_unsigned_field(13)),
      .stack_start = parse_unsigned_field(28),
  };
}

std::optional<ProcStatm> parse_statm(std::string_view text, Bytes page_size) {
  std::array<Bytes, 6> field;
  for (Bytes& size : field) {
    const auto pages = consume_number(text);
    if (!pages) return std::nullopt;
    size = multiply_size_saturating(*pages, page_size);
  }
  return ProcStatm{field[0], field[1], field[2], field[5]};
}

std::optional<ProcStatus> parse_status(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, Bytes ProcStatus::*>, 10> kSizeFields{{
      {"VmPeak", &ProcStatus::peak_vmem},
      {"VmSize", &ProcStatus::vmem},
      {"VmHWM", &ProcStatus::peak_rss},
      {"VmRSS", &ProcStatus::rss},
      {"RssFile", &ProcStatus::file},
      {"RssShmem", &ProcStatus::shared},
      {"VmData", &ProcStatus::data},
      {"VmPTE", &ProcStatus::page_tables},
      {"VmSwap", &ProcStatus::swap},
      {"HugetlbPages", &ProcStatus::huge},
  }};
  ProcStatus status;
  bool has_uid = false;
  // The kernel escapes a newline in the name, so lines can be trusted.
  while (!text.empty()) {
    std::string_view value = consume_token(text, '\n');
    const std::string_view key = consume_token(value, ':');
    if (key == "Threads") break;
    if (key == "Uid") {
      status.uid = consume_number<uid_t>(value).value_or(0);
      has_uid = true;
    }
    if (key == "Gid") status.gid = consume_number<gid_t>(value).value_or(0);
    for (const auto& [name, member] : kSizeFields) {
      if (key != name) continue;
      status.*member = parse_kibibytes(value);
      status.has_memory = true;
    }
  }
  return has_uid ? std::optional(status) : std::nullopt;
}

std::optional<std::int64_t> find_keyed_number(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    std::string_view line = consume_token(text, '\n');
    if (!line.starts_with(key)) continue;
    line.remove_prefix(key.size());
    if (line.starts_with(' ') || line.starts_with('\t')) return consume_number(line);
  }
  return std::nullopt;
}

std::optional<MemInfo> parse_meminfo(std::string_view text) {
  MemInfo memory;
  std::optional<Bytes> available;
  Bytes free_and_cached;
  while (!text.empty()) {
    std::string_view value = consume_token(text, '\n');
    const std::string_view key = consume_token(value, ':');
    if (key == "MemTotal") memory.total = parse_kibibytes(value);
    if (key == "MemAvailable") available = parse_kibibytes(value);
    if (key == "MemFree" || key == "Active(file)" || key == "Inactive(file)") {
      free_and_cached = add_bytes_saturating(free_and_cached, parse_kibibytes(value));
    }
    if (key == "SwapTotal") memory.swap_used = parse_kibibytes(value);
    if (key == "SwapFree")
      memory.swap_used = std::max(0_B, memory.swap_used - parse_kibibytes(value));
    if (key == "AnonPages") memory.anonymous = parse_kibibytes(value);
    if (key == "Mapped") memory.mapped = parse_kibibytes(value);
    if (key == "Shmem") memory.shared = parse_kibibytes(value);
    if (key == "HugePages_Free") memory.free_huge_page_count = consume_number(value).value_or(0);
  }
  if (memory.total == 0_B) return std::nullopt;
  // MemAvailable needs Linux 3.14.
  memory.available = available.value_or(free_and_cached);
  return memory;
}

ProcLimits parse_limits(std::string_view text) {
  const auto consume_limit = [](std::string_view& columns) -> std::optional<Bytes> {
    columns = trim_whitespace(columns);
    const auto count = parse_number<std::int64_t>(consume_token(columns, ' '));
    // qsub turns pvmem=-1 into a limit of 2^63-1, which is none.
    if (!count || *count >= (65536_TiB).count()) return std::nullopt;
    return Bytes(*count);
  };
  constexpr std::size_t kNameWidth = 25;
  ProcLimits limits;
  while (!text.empty()) {
    const std::string_view line = consume_token(text, '\n');
    std::string_view columns = line.substr(std::min(kNameWidth, line.size()));
    if (line.starts_with("Max data size")) limits.data = consume_limit(columns);
    if (line.starts_with("Max address space")) {
      limits.address_space = consume_limit(columns);
      limits.hard_address_space = consume_limit(columns);
    }
  }
  return limits;
}

void SmapsAccumulator::add_line(std::string_view line) {
  // Keys are capitalised; a header begins with an address in lower-case hexadecimal.
  if (!line.empty() && (line.front() < 'A' || line.front() > 'Z')) {
    close_mapping();
    is_rollup_ = line.ends_with("[rollup]");
    in_shared_memory_ = is_shared_memory_mapping(line);
    return;
  }
  const std::string_view key = consume_token(line, ':');
  const auto add_size = [line](Bytes& total) {
    total = std::min(total + parse_kibibytes(line), 65536_TiB);
  };
  if (key == "Rss") rss_ = parse_kibibytes(line);
  if (key == "Pss") pss_ = parse_kibibytes(line);
  if (key == "Anonymous") anonymous_ = parse_kibibytes(line);
  if (key == "Private_Dirty") add_size(totals_.private_dirty);
  if (key == "Pss_Anon") add_size(totals_.pss_anonymous);
  if (key == "Pss_Shmem") add_size(totals_.pss_shared);
  if (key == "Pss_File") add_size(totals_.pss_file);
  if (key == "Private_Hugetlb") add_size(totals_.huge_private);
  if (key == "Shared_Hugetlb") add_size(totals_.huge_shared);
  if (key == "Swap") add_size(totals_.swap);
  if (key == "SwapPss") add_size(totals_.pss_swap.emplace(totals_.pss_swap.value_or(0_B)));
}

void SmapsAccumulator::close_mapping() {
  totals_.anonymous += anonymous_;
  if (!is_rollup_ && rss_ > 0_B) {
    // A private mapping of a file holds both kinds; its PSS is divided in proportion.
    const Bytes anonymous_share = pss_.scale_bytes(std::min(1.0, anonymous_ / rss_));
    totals_.pss_anonymous += anonymous_share;
    (in_shared_memory_ ? totals_.pss_shared : totals_.pss_file) += pss_ - anonymous_share;
    totals_.rss_shared =
        totals_.rss_shared.value_or(0_B) + (in_shared_memory_ ? rss_ - anonymous_ : 0_B);
  }
  rss_ = pss_ = anonymous_ = 0_B;
}

SmapsTotals SmapsAccumulator::get_totals() {
  close_mapping();
  return totals_;
}

std::optional<OomLogEntry> parse_oom_line(std::string_view line) {
  // Before Linux 5.0 the victim has a line of its own, without the cause.
  constexpr std::string_view kVictimPrefix = "Killed process ";
  const std::size_t prefix_index = line.find(kVictimPrefix);
  if (prefix_index == std::string_view::npos) return std::nullopt;
  // Other messages quote process names, which users choose.
  const std::string_view cause = line.substr(0, prefix_index);
  if (!cause.empty() && !cause.starts_with("Out of memory") && !is_cgroup_oom_line(cause)) {
    return std::nullopt;
  }
  std::string_view rest = line.substr(prefix_index + kVictimPrefix.size());
  const auto pid = consume_number<pid_t>(rest);
  consume_token(rest, '(');
  const std::size_t close = rest.rfind(')', rest.rfind(" total-vm:"));
  if (!pid || close == std::string_view::npos) return std::nullopt;
  return OomLogEntry{*pid, ProcessName(rest.substr(0, close)), is_cgroup_oom_line(cause)};
}

bool is_cgroup_oom_line(std::string_view line) {
  return line.starts_with("Memory cgroup out of memory");
}

std::vector<SysVSegment> parse_sysv_segments(std::string_view text) {
  enum Column : std::uint8_t { cuid = 9, atime = 11, ctime = 13, rss = 14, swap = 15, count = 16 };
  std::vector<SysVSegment> segments;
  for (std::string_view line : split_string(text, '\n')) {
    std::vector<std::int64_t> values;
    while (const auto value = consume_number(line)) values.push_back(*value);
    if (values.size() < count) continue;
    segments.push_back(
        {static_cast<uid_t>(values[cuid]), std::max(values[atime], values[ctime]),
         multiply_size_saturating(values[rss], 1_B) + multiply_size_saturating(values[swap], 1_B)});
  }
  return segments;
}

std::vector<MountEntry> parse_mounts(std::string_view text) {
  std::vector<MountEntry> mounts;
  for (const std::string_view line : split_string(text, '\n')) {
    const auto fields = split_string(line, ' ');
    if (fields.size() >= 4) mounts.push_back({fields[1], fields[2], fields[3]});
  }
  return mounts;
}

}  // namespace pbsmem
