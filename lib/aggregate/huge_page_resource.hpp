// Memory for data that is read in random order, where TLB misses would dominate.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory_resource>

namespace pbsmem::summary {

/// Requests transparent huge pages for large blocks. A kernel without them ignores the request.
class HugePageResource : public std::pmr::memory_resource {
  static constexpr std::size_t kHugePageSize = 2 << 20;

  static std::size_t get_block_alignment(std::size_t size, std::size_t alignment) {
    return size >= kHugePageSize ? kHugePageSize : alignment;
  }

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    void* const block =
        std::pmr::new_delete_resource()->allocate(size, get_block_alignment(size, alignment));
    if (size >= kHugePageSize) madvise(block, size, MADV_HUGEPAGE);
    return block;
  }

  void do_deallocate(void* block, std::size_t size, std::size_t alignment) override {
    std::pmr::new_delete_resource()->deallocate(block, size, get_block_alignment(size, alignment));
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace pbsmem::summary
