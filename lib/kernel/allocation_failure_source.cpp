#include "kernel/allocation_failure_source.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>

namespace pbsmem {
namespace {

/// perf's own kprobe PMU cannot filter by return value, and installs one probe for each CPU. The
/// name is fixed, so that the next source removes the probe of one that was killed.
constexpr const char* kProbeName = "pbsmem/may_expand_vm";

/// A JVM is refused about 800 times while it starts.
constexpr int kMaxEventsPerWindow = 1000;
constexpr auto kRateWindow = 1s;
constexpr auto kIsolationTimeout = 5s;
/// A filter is at most one page of text.
constexpr std::size_t kMaxIsolatedThreads = 160;

/// The second argument of each of the trial child's calls.
constexpr std::size_t kTrialMremapSize = 1 << 16;
constexpr std::size_t kTrialMprotectSize = 2 << 16;
constexpr std::size_t kTrialMmapSize = 3 << 16;

[[noreturn]] void trigger_allocation_failures() {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
  void* remapped = mmap(nullptr, kTrialMremapSize, PROT_NONE, kFlags, -1, 0);
  void* protected_range = mmap(nullptr, kTrialMprotectSize, PROT_NONE, kFlags, -1, 0);
  const rlimit no_address_space{};
  setrlimit(RLIMIT_AS, &no_address_space);
  syscall(SYS_mremap, remapped, kTrialMremapSize, 2 * kTrialMremapSize, MREMAP_MAYMOVE);
  syscall(SYS_mprotect, protected_range, kTrialMprotectSize, PROT_READ | PROT_WRITE);
  syscall(SYS_mmap, nullptr, kTrialMmapSize, PROT_READ, kFlags, -1, 0);
  _exit(0);
}

Bytes clamp_size(std::uint64_t size) {
  return Bytes(static_cast<std::int64_t>(std::min<std::uint64_t>(size, kMaxSize.count())));
}

void remove_probe(const Tracefs& tracefs) {
  // Fails with EBUSY while another source uses the probe; that one then removes it.
  tracefs.write_probe_command(fmt::format("-:{}\n", kProbeName));
}

}  // namespace

void remove_unused_probe() {
  if (const auto tracefs = Tracefs::open_directory()) remove_probe(*tracefs);
}

std::optional<MappingKind> classify_mapping(Bytes size, std::uint64_t protection,
                                            std::uint64_t flags) {
  constexpr std::uint64_t kMap32Bit = 0x40;
  if ((flags & (MAP_HUGETLB | kMap32Bit)) != 0) return std::nullopt;
  if ((flags & MAP_STACK) != 0) return MappingKind::thread_stack;
  const bool is_unreserved = (flags & MAP_NORESERVE) != 0;
  // glibc maps twice an arena's size to align it, and then the size itself.
  const bool has_arena_size = size == 64_MiB || size == 128_MiB;
  if (protection == PROT_NONE && is_unreserved && has_arena_size) return MappingKind::malloc_arena;
  return protection == PROT_NONE || is_unreserved ? MappingKind::reservation : MappingKind::memory;
}

std::expected<std::unique_ptr<AllocationFailureSource>, std::string>
AllocationFailureSource::open_source() {
#ifndef __x86_64__
  return std::unexpected("system call arguments are decoded only on x86-64");
#endif
  auto tracefs = Tracefs::open_directory();
  if (!tracefs) return std::unexpected("tracefs is not mounted, or is not readable by this user");
  std::unique_ptr<AllocationFailureSource> source(new AllocationFailureSource(*std::move(tracefs)));
  const auto cpu_count = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
  for (int cpu = 0; cpu < cpu_count; ++cpu) {
    auto ring = PerfRing::open_cpu_ring(cpu);
    if (ring) {
      source->cpu_rings_.push_back(*std::move(ring));
    } else if (errno != ENODEV) {  // an offline CPU
      return std::unexpected(fmt::format("perf_event_open on CPU {}: {}", cpu,
                                         std::generic_category().message(errno)));
    }
  }
  if (source->start_mechanism(TraceMechanism::kretprobe) ||
      source->start_mechanism(TraceMechanism::tracepoints)) {
    return source;
  }
  return std::unexpected("neither a kretprobe nor the system call tracepoints reported a refusal");
}

AllocationFailureSource::~AllocationFailureSource() {
  isolated_threads_.clear();
  cpu_rings_.clear();
  remove_probe(tracefs_);
}

bool AllocationFailureSource::start_mechanism(TraceMechanism mechanism) {
  mechanism_ = mechanism;
  refusal_events_.clear();
  call_sites_.clear();
  if (mechanism == TraceMechanism::kretprobe) {
    if (!tracefs_.read_event_id(kProbeName)) {
      tracefs_.write_probe_command(
          fmt::format("r:{} may_expand_vm allowed=$retval:u8\n", kProbeName));
    }
    const auto id = tracefs_.read_event_id(kProbeName);
    if (!id) return false;
    refusal_events_.push_back({*id, "allowed==0"});
  } else {
    for (const auto& [call, site] : {std::pair{"mmap", CallSite::mmap},
                                     {"mremap", CallSite::mremap},
                                     {"mprotect", CallSite::mprotect},
                                     {"execve", CallSite::execve}}) {
      const auto id = tracefs_.read_event_id(fmt::format("syscalls/sys_exit_{}", call));
      if (!id) return false;
      refusal_events_.push_back({*id, fmt::format("ret=={}", -ENOMEM)});
      call_sites_[*id] = site;
    }
  }
  all_events_ = refusal_events_;
  signal_event_id_ = tracefs_.read_event_id("signal/signal_generate");
  if (signal_event_id_) {
    // A positive code means that the thread's own fault raised the signal.
    all_events_.push_back(
        {*signal_event_id_, fmt::format("(sig=={}||sig=={})&&code>0", SIGSEGV, SIGBUS), true});
  }
  const auto attach_events = [this](PerfRing& ring) { return ring.attach_events(all_events_); };
  return std::ranges::all_of(cpu_rings_, attach_events) && detect_call_sites();
}

std::uint64_t AllocationFailureSource::get_site_key(const TraceSample& sample) const {
  // A kretprobe's second field is the return address.
  return mechanism_ == TraceMechanism::kretprobe ? sample.second_field : sample.event_id;
}

/// A kretprobe does not identify the enclosing system call, and only its last test within mmap is
/// final. A child that provokes each refusal reveals the return addresses.
bool AllocationFailureSource::detect_call_sites() {
  const pid_t child = fork();
  if (child == 0) trigger_allocation_failures();
  if (child < 0) return false;
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  std::vector<TraceSample> samples;
  for (PerfRing& ring : cpu_rings_) ring.read_samples(samples);
  const auto list_site_keys = [&](std::size_t size) {
    std::vector<std::uint64_t> keys;
    for (const TraceSample& sample : samples) {
      if (sample.pid == child && sample.second_argument == size)
        keys.push_back(get_site_key(sample));
    }
    return keys;
  };
  const auto mmap_keys = list_site_keys(kTrialMmapSize);
  if (mmap_keys.empty()) return false;
  for (const auto key : mmap_keys) call_sites_[key] = CallSite::ignored;
  call_sites_[mmap_keys.back()] = CallSite::mmap;
  for (const auto key : list_site_keys(kTrialMremapSize)) call_sites_[key] = CallSite::mremap;
  // mprotect tests the new flags and then the old ones, and fails only if the second test passes.
  if (const auto keys = list_site_keys(kTrialMprotectSize); keys.size() == 2) {
    call_sites_[keys[0]] = CallSite::mprotect;
    call_sites_[keys[1]] = CallSite::mprotect_recheck;
  }
  return true;
}

std::vector<pollfd> AllocationFailureSource::list_poll_fds() const {
  std::vector<pollfd> fds;
  fds.reserve(cpu_rings_.size());
  for (const PerfRing& ring : cpu_rings_) fds.push_back({ring.get_poll_fd(), POLLIN, 0});
  return fds;
}

void AllocationFailureSource::decode_samples(std::span<const TraceSample> samples,
                                             TraceBatch& batch) const {
  constexpr std::uint64_t kPageSize = 4096;
  for (const TraceSample& sample : samples) {
    if (sample.pid == 0) continue;
    if (sample.event_id == signal_event_id_) {
      if (static_cast<int>(sample.first_field) == SIGBUS) {
        batch.bus_errors.push_back(sample.pid);
      } else if (!sample.is_stack_readable || sample.stack_pointer % kPageSize == 0) {
        // A push that overflows the stack leaves the pointer at the stack's lowest address.
        batch.stack_overflows.push_back(sample.pid);
      }
      continue;
    }
    RefusalEvent refusal{.pid = sample.pid};
    // Any other site is brk or the stack's growth. Like execve, it has no size argument.
    const auto site = call_sites_.find(get_site_key(sample));
    if (site != call_sites_.end() && site->second != CallSite::execve) {
      if (site->second == CallSite::ignored) continue;
      if (site->second == CallSite::mprotect_recheck) {
        auto& refusals = batch.refusals;
        if (!refusals.empty() && refusals.back().pid == sample.pid) refusals.pop_back();
        continue;
      }
      refusal.size = clamp_size(site->second == CallSite::mremap
                                    ? sample.third_argument - sample.second_argument
                                    : sample.second_argument);
      if (site->second == CallSite::mmap && sample.has_arguments) {
        const auto kind =
            classify_mapping(*refusal.size, sample.third_argument, sample.fourth_argument);
        if (!kind) continue;
        refusal.kind = *kind;
      }
      if (!sample.has_arguments) refusal.size.reset();
    }
    batch.refusals.push_back(refusal);
  }
}

TraceBatch AllocationFailureSource::drain_events(Instant now) {
  TraceBatch batch;
  std::vector<TraceSample> samples;
  for (PerfRing& ring : cpu_rings_) batch.lost = ring.read_samples(samples) > 0 || batch.lost;
  for (const TraceSample& sample : samples) {
    ThreadRate& rate = thread_rates_[sample.kernel_thread_id];
    rate = {sample.thread_id, rate.count + 1};
  }
  decode_samples(samples, batch);
  for (IsolatedThread& thread : isolated_threads_ | std::views::values) {
    samples.clear();
    const std::int64_t skipped_count = thread.ring.read_samples(samples);
    if (skipped_count > 0 || !samples.empty()) thread.last_event_time = now;
    TraceBatch own;
    decode_samples(samples, own);
    if (!own.refusals.empty()) own.refusals.front().count += skipped_count;
    for (RefusalEvent& refusal : own.refusals) refusal.is_flood = skipped_count > 0;
    batch.refusals.append_range(own.refusals);
  }
  return batch;
}

bool AllocationFailureSource::isolate_high_rate_threads(Instant now) {
  std::vector<pid_t> added;
  for (const auto& [kernel_thread_id, rate] : thread_rates_) {
    if (rate.count <= kMaxEventsPerWindow || rate.thread_id == 0 ||
        isolated_threads_.size() == kMaxIsolatedThreads ||
        isolated_threads_.contains(kernel_thread_id)) {
      continue;
    }
    auto ring = PerfRing::open_thread_ring(rate.thread_id);
    if (!ring || !ring->attach_events(refusal_events_)) continue;
    isolated_threads_.emplace(kernel_thread_id, IsolatedThread{*std::move(ring), now});
    added.push_back(kernel_thread_id);
  }
  if (now - rate_window_start_ >= kRateWindow) {
    thread_rates_.clear();
    rate_window_start_ = now;
  }
  const auto has_expired = [now](const auto& thread) {
    return now - thread.second.last_event_time > kIsolationTimeout;
  };
  if (!added.empty() || std::ranges::any_of(isolated_threads_, has_expired)) {
    // An event's filter cannot be changed, so the events are replaced.
    std::string suffix;
    for (const auto& thread : isolated_threads_) {
      if (!has_expired(thread)) suffix += fmt::format("&&common_pid!={}", thread.first);
    }
    bool is_attached = true;
    for (PerfRing& ring : cpu_rings_) is_attached &= ring.attach_events(all_events_, suffix);
    if (is_attached) std::erase_if(isolated_threads_, has_expired);
  }
  return !isolated_threads_.empty();
}

}  // namespace pbsmem
