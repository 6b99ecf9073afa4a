// A temporary directory that holds the files which a test declares.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "base/error.hpp"

namespace pbsmem::test {

class TemporaryFileTree {
 public:
  explicit TemporaryFileTree(const std::map<std::string, std::string>& files = {}) {
    std::string name = std::filesystem::temp_directory_path() / "pbsmem-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw_errno(name);
    root_ = name;
    for (const auto& [path, text] : files) write_file(path, text);
  }
  TemporaryFileTree(const TemporaryFileTree&) = delete;
  TemporaryFileTree& operator=(const TemporaryFileTree&) = delete;
  ~TemporaryFileTree() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  void write_file(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path, std::ios::binary) << text;
  }
  const std::filesystem::path& get_root_directory() const { return root_; }
  std::filesystem::path operator/(const std::string& path) const { return root_ / path; }

 private:
  std::filesystem::path root_;
};

}  // namespace pbsmem::test
