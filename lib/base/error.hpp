// The exception type. Its message names the operation, the value and the cause.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace pbsmem {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws "SUBJECT: strerror(errno)".
[[noreturn]] inline void throw_errno(const std::string& subject) {
  const int cause = errno;
  throw Error(subject + ": " + std::generic_category().message(cause));
}

}  // namespace pbsmem
