// Files captured from real MOMs.
#pragma once

#include <string>

#include "base/file.hpp"

namespace pbsmem::test {

inline std::string get_capture_path(const std::string& name) { return TEST_DATA_DIR "/" + name; }
inline std::string read_capture(const std::string& name) {
  return read_file(get_capture_path(name), 1_MiB);
}

}  // namespace pbsmem::test
