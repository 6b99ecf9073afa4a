// Prints the nanoseconds that one mmap and munmap take, without and with a write to the mapping.
// Each is the fastest of many batches, which excludes preemption.
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

enum { kBatchCount = 100, kPairsPerBatch = 100, kMappingBytes = 1 << 20 };

static double read_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(void) {
  for (int is_touched = 0; is_touched < 2; ++is_touched) {
    double min_ns = 1e18;
    for (int batch = 0; batch < kBatchCount; ++batch) {
      const double start_ns = read_clock_ns();
      for (int pair = 0; pair < kPairsPerBatch; ++pair) {
        char* mapping =
            mmap(NULL, kMappingBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (mapping == MAP_FAILED) return 1;
        if (is_touched) *mapping = 1;
        munmap(mapping, kMappingBytes);
      }
      const double elapsed_ns = read_clock_ns() - start_ns;
      if (elapsed_ns < min_ns) min_ns = elapsed_ns;
    }
    printf("%.1f\n", min_ns / kPairsPerBatch);
  }
}
