#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "commands.hpp"

namespace workload {
namespace {

using MemoryRegion = std::span<char>;

const std::size_t kPageSize = sysconf(_SC_PAGESIZE);
constexpr int kWritable = PROT_READ | PROT_WRITE;
constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS;

std::mutex regions_lock;
std::vector<MemoryRegion> regions;
bool transparent_huge_pages = false;

std::size_t convert_mib_to_bytes(double mib) { return static_cast<std::size_t>(mib * 1024 * 1024); }

MemoryRegion map_region(double mib, int protection, int flags, int file = -1) {
  void* start = mmap(nullptr, convert_mib_to_bytes(mib), protection, flags, file, 0);
  if (start == MAP_FAILED)
    exit_with_errno("mmap of " + std::to_string(convert_mib_to_bytes(mib)) + " bytes");
  return {static_cast<char*>(start), convert_mib_to_bytes(mib)};
}

void unmap_region(MemoryRegion region) { munmap(region.data(), region.size()); }

MemoryRegion write_pages(MemoryRegion region) {
  volatile char* bytes = region.data();
  for (std::size_t index = 0; index < region.size(); index += kPageSize) bytes[index] = 1;
  return region;
}

MemoryRegion read_pages(MemoryRegion region) {
  const volatile char* bytes = region.data();
  for (std::size_t index = 0; index < region.size(); index += kPageSize)
    static_cast<void>(bytes[index]);
  return region;
}

MemoryRegion allocate_resident_memory(double mib) {
  const MemoryRegion region = map_region(mib, kWritable, kPrivate);
  if (transparent_huge_pages) madvise(region.data(), region.size(), MADV_HUGEPAGE);
  return write_pages(region);
}

void retain_region(MemoryRegion region) {
  const std::scoped_lock lock(regions_lock);
  regions.push_back(region);
}

MemoryRegion map_file(const CommandArguments& call, int protection) {
  const int file = open(call.values[0], O_RDWR | O_CREAT, 0600);
  if (file < 0 ||
      ftruncate(file, static_cast<off_t>(convert_mib_to_bytes(call.get_double(1)))) != 0) {
    exit_with_errno(call.values[0]);
  }
  const MemoryRegion region = map_region(call.get_double(1), protection, MAP_SHARED, file);
  close(file);
  return region;
}

void free_last_region(const CommandArguments& /*call*/) {
  const std::scoped_lock lock(regions_lock);
  unmap_region(regions.back());
  regions.pop_back();
}

void allocate_transient_region(const CommandArguments& call) {
  const MemoryRegion region = allocate_resident_memory(call.get_double(0));
  sleep_seconds(call.get_double(1));
  unmap_region(region);
}

void allocate_memory_in_steps(const CommandArguments& call) {
  const double total = call.get_double(0);
  const double step = call.get_double(1);
  for (int done = 0; done * step < total; ++done) {
    retain_region(allocate_resident_memory(std::min(total - done * step, step)));
    sleep_seconds(call.get_double(2));
  }
}

void fault_pages_periodically(const CommandArguments& call) {
  constexpr double kTouchedMib = 1.0 / 16;
  for (const double end = get_monotonic_seconds() + call.get_double(0);
       get_monotonic_seconds() < end; sleep_seconds(call.get_double(1))) {
    unmap_region(allocate_resident_memory(kTouchedMib));
  }
}

}  // namespace

std::vector<Command> make_memory_commands() {
  return {
      {"hold", "MIB", "touch private memory and keep it",
       [](const CommandArguments& c) { retain_region(allocate_resident_memory(c.get_double(0))); }},
      {"shared", "MIB", "the same, shared with later forks",
       [](const CommandArguments& c) {
         retain_region(
             write_pages(map_region(c.get_double(0), kWritable, MAP_SHARED | MAP_ANONYMOUS)));
       }},
      {"huge", "MIB", "the same, in hugetlb pages",
       [](const CommandArguments& c) {
         retain_region(write_pages(map_region(c.get_double(0), kWritable, kPrivate | MAP_HUGETLB)));
       }},
      {"thp", "", "ask for transparent huge pages in private memory from here on",
       [](const CommandArguments&) { transparent_huge_pages = true; }},
      {"segment", "PATH MIB", "map and write a file, such as one in /dev/shm",
       [](const CommandArguments& c) { retain_region(write_pages(map_file(c, kWritable))); }},
      {"file", "PATH MIB", "map and read a file, which is made if missing",
       [](const CommandArguments& c) { retain_region(read_pages(map_file(c, PROT_READ))); }},
      {"memfd", "MIB", "fill a memfd, and leave it unmapped",
       [](const CommandArguments& c) {
         const auto size = static_cast<off_t>(convert_mib_to_bytes(c.get_double(0)));
         if (fallocate(memfd_create("workload", 0), 0, 0, size) != 0) exit_with_errno("fallocate");
       }},
      {"reserve", "MIB", "map writable memory and leave it untouched",
       [](const CommandArguments& c) {
         map_region(c.get_double(0), kWritable, kPrivate | MAP_NORESERVE);
       }},
      {"free", "", "unmap what was kept last", free_last_region},
      {"read", "", "read all that is kept",
       [](const CommandArguments&) { std::ranges::for_each(regions, read_pages); }},
      {"write", "MIB", "write to the start of what was kept last: a fork then has its own copy",
       [](const CommandArguments& c) {
         write_pages(regions.back().first(convert_mib_to_bytes(c.get_double(0))));
       }},
      {"spike", "MIB S", "hold, sleep, free", allocate_transient_region},
      {"grow", "MIB STEP S", "hold MIB in steps, sleeping after each", allocate_memory_in_steps},
      {"churn", "S PERIOD", "for S seconds, wake each PERIOD and fault a few pages",
       fault_pages_periodically},
  };
}

}  // namespace workload
