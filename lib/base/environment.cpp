#include "base/environment.hpp"

#include <sys/utsname.h>

#include <cstdlib>

namespace pbsmem {

std::string get_host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::string get_environment_variable(const char* name, const char* default_value) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : default_value;
}

}  // namespace pbsmem
