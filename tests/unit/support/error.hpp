// Checks on a message that print it when they fail, in Catch2 2 and 3 alike.
#pragma once

#include <functional>
#include <string>

#include "base/error.hpp"
#include "support/catch.hpp"

namespace pbsmem::test {

struct ErrorMessage {
  std::string text;

  bool contains_text(std::string_view part) const {
    const bool found = text.contains(part);
    if (!found) UNSCOPED_INFO("the message is: " << text);
    return found;
  }
};

/// The message of the Error that `work` throws; empty if it throws none.
inline ErrorMessage capture_error_message(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return {error.what()};
  }
  return {};
}

}  // namespace pbsmem::test
