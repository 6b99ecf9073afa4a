#include "kernel/perf_ring.hpp"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

namespace pbsmem {
namespace {

constexpr std::size_t kCpuRingPages = 32;
constexpr std::size_t kThreadRingPages = 4;
constexpr std::uint64_t kThreadRingReadCount = 16;
constexpr std::size_t kMaxRecordSize = 256;
/// x86-64's DX, SI, SP and R10, which a sample lists in that order.
constexpr std::uint64_t kRegisterMask = 1U << 3 | 1U << 4 | 1U << 7 | 1U << 18;

/// Bytes past the end read as zero.
template <class Value>
Value consume_value(std::string_view& bytes) {
  Value value{};
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&value), sizeof value));
  return value;
}

Fd open_perf_event(perf_event_attr attributes, pid_t thread_id, int cpu) {
  // The struct size of Linux 3.7. PERF_FLAG_FD_CLOEXEC needs 3.14.
  attributes.size = PERF_ATTR_SIZE_VER3;
  attributes.disabled = 1;
  Fd event(static_cast<int>(syscall(SYS_perf_event_open, &attributes, thread_id, cpu, -1, 0)));
  if (event) fcntl(event.get(), F_SETFD, FD_CLOEXEC);
  return event;
}

}  // namespace

std::optional<TraceSample> decode_trace_sample(std::string_view record) {
  if (consume_value<perf_event_header>(record).type != PERF_RECORD_SAMPLE) return std::nullopt;
  TraceSample sample;
  sample.pid = consume_value<pid_t>(record);
  sample.thread_id = consume_value<pid_t>(record);
  const auto raw_size = consume_value<std::uint32_t>(record);
  std::string_view raw = record.substr(0, raw_size);
  record.remove_prefix(raw.size());
  sample.event_id = consume_value<std::uint16_t>(raw);
  consume_value<std::uint16_t>(raw);  // common_flags and common_preempt_count
  sample.kernel_thread_id = consume_value<pid_t>(raw);
  sample.first_field = consume_value<std::uint64_t>(raw);
  sample.second_field = consume_value<std::uint64_t>(raw);
  const auto abi = consume_value<std::uint64_t>(record);
  if (abi == PERF_SAMPLE_REGS_ABI_NONE) return sample;
  sample.has_arguments = abi == PERF_SAMPLE_REGS_ABI_64;
  sample.third_argument = consume_value<std::uint64_t>(record);
  sample.second_argument = consume_value<std::uint64_t>(record);
  sample.stack_pointer = consume_value<std::uint64_t>(record);
  sample.fourth_argument = consume_value<std::uint64_t>(record);
  // The stack dump's size, its one word, and how much of that could be copied.
  sample.is_stack_readable = consume_value<std::array<std::uint64_t, 3>>(record).back() != 0;
  return sample;
}

void PerfRing::MappingDeleter::operator()(char* address) const { munmap(address, size); }

std::optional<PerfRing> PerfRing::open_cpu_ring(int cpu) {
  return open_ring(-1, cpu, kCpuRingPages);
}

std::optional<PerfRing> PerfRing::open_thread_ring(pid_t thread_id) {
  return open_ring(thread_id, -1, kThreadRingPages);
}

std::optional<PerfRing> PerfRing::open_ring(pid_t thread_id, int cpu, std::size_t page_count) {
  PerfRing ring;
  ring.thread_id_ = thread_id;
  ring.cpu_ = cpu;
  // An event that is never enabled owns the ring, so that the others can be replaced.
  perf_event_attr attributes{};
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = PERF_COUNT_SW_ALIGNMENT_FAULTS;
  ring.owner_ = open_perf_event(attributes, thread_id, cpu);
  if (!ring.owner_) return std::nullopt;
  const auto page_size = static_cast<std::size_t>(getpagesize());
  const std::size_t size = (page_count + 1) * page_size;
  // The kernel overwrites a read-only ring.
  const int protection = cpu < 0 ? PROT_READ : PROT_READ | PROT_WRITE;
  void* address = mmap(nullptr, size, protection, MAP_SHARED, ring.owner_.get(), 0);
  if (address == MAP_FAILED) return std::nullopt;
  ring.mapping_ = {static_cast<char*>(address), {size}};
  ring.data_ = {ring.mapping_.get() + page_size, size - page_size};
  return ring;
}

bool PerfRing::attach_events(std::span<const TraceEventSpec> events,
                             const std::string& filter_suffix) {
  std::vector<Fd> attached;
  for (const TraceEventSpec& spec : events) {
    perf_event_attr attributes{};
    attributes.type = PERF_TYPE_TRACEPOINT;
    attributes.config = spec.id;
    attributes.sample_period = 1;
    attributes.wakeup_events = cpu_ < 0 ? 0 : 1;
    attributes.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_RAW | PERF_SAMPLE_REGS_USER;
    attributes.sample_regs_user = kRegisterMask;
    if (spec.samples_stack) {
      attributes.sample_type |= PERF_SAMPLE_STACK_USER;
      attributes.sample_stack_user = sizeof(std::uint64_t);
    }
    const int event = attached.emplace_back(open_perf_event(attributes, thread_id_, cpu_)).get();
    if (event < 0 ||
        ioctl(event, PERF_EVENT_IOC_SET_FILTER, (spec.filter + filter_suffix).c_str()) != 0 ||
        ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, owner_.get()) != 0 ||
        ioctl(event, PERF_EVENT_IOC_ENABLE, 0) != 0) {
      return false;
    }
  }
  // A forked child may hold a copy of the descriptor.
  for (const Fd& event : events_) ioctl(event.get(), PERF_EVENT_IOC_DISABLE, 0);
  events_ = std::move(attached);
  return true;
}

void PerfRing::copy_bytes(std::uint64_t offset, std::span<char> output) const {
  const auto rest = data_.subspan(offset % data_.size());
  const std::size_t first_size = std::min(rest.size(), output.size());
  std::ranges::copy(rest.first(first_size), output.begin());
  std::ranges::copy(data_.first(output.size() - first_size), output.subspan(first_size).begin());
}

std::int64_t PerfRing::read_samples(std::vector<TraceSample>& samples) {
  auto& control = *reinterpret_cast<perf_event_mmap_page*>(mapping_.get());
  const auto load_head = [&control] {
    return std::atomic_ref(control.data_head).load(std::memory_order_acquire);
  };
  const auto read_record_size = [this](std::uint64_t offset) {
    perf_event_header header{};
    copy_bytes(offset, {reinterpret_cast<char*>(&header), sizeof header});
    return std::size_t{header.size};
  };
  const std::uint64_t head = load_head();
  if (head == tail_) return 0;
  std::int64_t skipped_count = 0;
  if (cpu_ >= 0) {
    // The kernel reports a loss only with its next record, so a full ring counts as one.
    skipped_count = head - tail_ + kMaxRecordSize > data_.size() ? 1 : 0;
  } else {
    // The last record starts one record size before the head, and its header states that size.
    std::size_t size = sizeof(perf_event_header);
    while (size < kMaxRecordSize && (size > head || read_record_size(head - size) != size))
      size += 8;
    const std::uint64_t count = (head - tail_) / size;
    skipped_count = static_cast<std::int64_t>(count - std::min(count, kThreadRingReadCount));
    tail_ += static_cast<std::uint64_t>(skipped_count) * size;
  }
  std::array<char, kMaxRecordSize> record{};
  while (tail_ < head) {
    const std::size_t size = read_record_size(tail_);
    if (size < sizeof(perf_event_header) || size > record.size()) break;
    copy_bytes(tail_, std::span(record).first(size));
    const bool was_overwritten = cpu_ < 0 && load_head() - tail_ + kMaxRecordSize > data_.size();
    if (was_overwritten) break;
    if (const auto sample = decode_trace_sample({record.data(), size})) samples.push_back(*sample);
    tail_ += size;
  }
  if (std::exchange(tail_, head) != head) ++skipped_count;
  if (cpu_ >= 0) std::atomic_ref(control.data_tail).store(head, std::memory_order_release);
  return skipped_count;
}

}  // namespace pbsmem
