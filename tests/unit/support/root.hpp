// For tests of directories that pbsmem uses only if root owns them.
#pragma once

#include <unistd.h>

#include "support/catch.hpp"

namespace pbsmem::test {

/// Warns that the calling test is skipped if this returns false.
inline bool check_root_privileges() {
  if (geteuid() != 0) WARN("skipped: the test needs root");
  return geteuid() == 0;
}

}  // namespace pbsmem::test
