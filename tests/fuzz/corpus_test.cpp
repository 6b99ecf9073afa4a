// The fuzzer's seeds, and every input that has broken a parser, as ordinary tests.
#include <filesystem>

#include "base/file.hpp"
#include "support/catch.hpp"
#include "targets.hpp"

namespace pbsmem::fuzz {

TEST_CASE("every fuzz target survives its corpus") {
  for (const auto& [name, target] : get_targets()) {
    const auto directory = std::filesystem::path(CORPUS_DIR) / name;
    REQUIRE_FALSE(std::filesystem::is_empty(directory));
    for (const auto& file : std::filesystem::directory_iterator(directory)) {
      INFO(file.path());
      CHECK_NOTHROW(run_target(target, read_file(file, 1_MiB)));
    }
  }
}

}  // namespace pbsmem::fuzz
