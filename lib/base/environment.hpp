// This process's host and environment variables.
#pragma once

#include <string>

namespace pbsmem {

std::string get_host_name();

/// `default_value` if the variable is unset or empty.
std::string get_environment_variable(const char* name, const char* default_value = "");

}  // namespace pbsmem
