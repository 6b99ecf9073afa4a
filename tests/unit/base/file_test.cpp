#include "base/file.hpp"

#include <sys/stat.h>

#include "support/catch.hpp"
#include "support/root.hpp"

using namespace pbsmem;

TEST_CASE("check_root_ownership checks the path as it is given and as it resolves") {
  if (!test::check_root_privileges()) return;
  const TemporaryDirectory directory(std::filesystem::canonical("/var/tmp"));
  const std::filesystem::path& root = directory.get_path();
  for (const auto& [name, mode] :
       {std::pair("safe", 0755), std::pair("open", 0777), std::pair("open/inner", 0755),
        std::pair("sticky", 01777), std::pair("sticky/inner", 0755)}) {
    mkdir((root / name).c_str(), 0700);
    chmod((root / name).c_str(), mode);
  }
  std::filesystem::create_symlink(root / "safe", root / "to_safe");
  std::filesystem::create_symlink(root / "open/inner", root / "to_open");
  std::filesystem::create_symlink(root / "safe", root / "open/to_safe");
  std::filesystem::create_symlink(root / "missing", root / "to_missing");

  for (const char* name : {"safe", "safe/", "to_safe", "sticky/inner", "safe/../safe"}) {
    CAPTURE(name);
    CHECK_FALSE(check_root_ownership(root / name));
  }
  for (const char* name : {"open", "open/inner", "to_open", "open/to_safe", "safe/../open"}) {
    CAPTURE(name);
    CHECK(check_root_ownership(root / name) == (root / "open").string() + " is writable by others");
  }
  for (const char* name : {"sticky", "sticky/", "sticky/.", "missing", "to_missing"}) {
    CAPTURE(name);
    CHECK(check_root_ownership(root / name));
  }
  CHECK_FALSE(check_root_ownership(root / "sticky", true));
}
