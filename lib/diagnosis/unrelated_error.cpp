#include "diagnosis/unrelated_error.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/text.hpp"

namespace pbsmem {
namespace {

/// An error's text, call stack and warnings follow it within this many lines.
constexpr int kErrorLineCount = 8;

bool contains_any_text(std::string_view line, std::initializer_list<std::string_view> texts) {
  return std::ranges::any_of(texts, [line](std::string_view text) { return line.contains(text); });
}

bool contains_resource_keyword(std::string_view line) {
  return contains_any_text(convert_to_lower_case(line),
                           {"memor", "alloc", "space", "too large", "too big", "exhaust",
                            "resource", "mmap", "map failed", "worker"});
}

/// Of Python, Node.js, Java or Octave. A library may report a refusal as a RuntimeError, an
/// ImportError or a type of its own, so those are not listed.
bool is_unrelated_exception(std::string_view line) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"AssertionError", "AttributeError", "FileExistsError", "FileNotFoundError", "IndexError",
       "IsADirectoryError", "KeyError", "ModuleNotFoundError", "NameError", "NotADirectoryError",
       "NotImplementedError", "PermissionError", "ReferenceError", "SyntaxError", "TypeError",
       "UnboundLocalError", "UnicodeDecodeError", "ValueError", "ZeroDivisionError"});
  return std::ranges::contains(kTypes, line.substr(0, line.find(':'))) ||
         line.starts_with("Error: ENOENT") || line.starts_with("Error: Cannot find module") ||
         (line.starts_with("Exception in thread \"main\" java.") && !line.contains("Error")) ||
         (line.starts_with("error: ") &&
          contains_any_text(line,
                            {"unable to find", "undefined", "out of bound", "nonconformant"}));
}

/// A shell's error is about a later command, and the loader reports a library as missing when it
/// cannot map its cache.
bool is_file_error(std::string_view line) {
  return std::ranges::any_of(UnrelatedErrorDetector::kFileErrors,
                             [line](std::string_view text) { return line.contains(text); }) &&
         !contains_any_text(line, {": line ", "sh: ", ".SC: ", "shared object", "arning", "WARN"});
}

}  // namespace

void UnrelatedErrorDetector::scan_line(std::string_view line) {
  if (!line.empty()) ends_with_file_error_ = is_file_error(line);
  const bool was_pending = remaining_line_count_ > 0;
  if (was_pending) --remaining_line_count_;
  const bool is_exception = is_unrelated_exception(line);
  if (is_exception || line.starts_with("Error")) {
    // R names a tryCatch handler value[[3L]]; its error restates the one that it caught.
    const bool is_restated = state_ == State::chained_exception || line.contains("value[[3L]]");
    state_ = is_restated ? State::no_error : is_exception ? State::unrelated_error : State::r_error;
    remaining_line_count_ = kErrorLineCount;
  } else if (!was_pending || state_ == State::chained_exception) {
    return;
  } else if (state_ == State::r_error && line == "Execution halted") {
    state_ = State::unrelated_error;
  } else if (state_ == State::memory_message) {
    if (line.contains("he above exception")) state_ = State::chained_exception;
    return;
  }
  if (contains_resource_keyword(line)) state_ = State::no_error;
}

void UnrelatedErrorDetector::handle_memory_message() {
  state_ = State::memory_message;
  ends_with_file_error_ = false;
  remaining_line_count_ = kErrorLineCount;
}

bool is_recovery_message(std::string_view line) {
  // R's try() prints "Error : " or "Error in f() : ".
  return (line.starts_with("Error ") && line.contains(" : ")) ||
         contains_any_text(convert_to_lower_case(line),
                           {"warning", "retrying", "falling back", "fallback", "smaller"});
}

bool is_known_interpreter(std::string_view program) {
  // Node.js renames its process after its main thread.
  return program == "R" || program == "java" || program.starts_with("python") ||
         program.starts_with("octave") || program == "node" || program.ends_with("MainThread");
}

}  // namespace pbsmem
