// Recognizes an error that a refused allocation does not explain. Pure.
#pragma once

#include <array>
#include <string_view>

namespace pbsmem {

/// Reads every line that contains one of kLineMarkers, and all lines while is_pending().
class UnrelatedErrorDetector {
 public:
  static constexpr auto kLineMarkers =
      std::to_array<std::string_view>({"\nError", "Error:", "Error\n", "\nerror", "\nExcep"});
  /// The strerror() texts of ENOENT, EACCES, EISDIR and ENOTDIR. Lines with these are read too.
  static constexpr auto kFileErrors = std::to_array<std::string_view>(
      {"No such file or directory", "Permission denied", "Is a directory", "Not a directory"});

  void scan_line(std::string_view line);
  /// Takes the place of scan_line() for a line with a message about memory.
  void handle_memory_message();

  /// Whether the next lines may change the result.
  bool is_pending() const { return remaining_line_count_ > 0 || ends_with_file_error_; }
  /// Whether an interpreter's last uncaught error is not about memory.
  bool has_error() const { return state_ == State::unrelated_error; }
  bool ends_with_file_error() const { return ends_with_file_error_; }

 private:
  enum class State { no_error, memory_message, chained_exception, r_error, unrelated_error };

  State state_ = State::no_error;
  int remaining_line_count_ = 0;
  bool ends_with_file_error_ = false;
};

/// Whether a message about memory is worded as by a program that continues.
bool is_recovery_message(std::string_view line);

/// Whether `program` is an interpreter whose errors the detector recognizes.
bool is_known_interpreter(std::string_view program);

}  // namespace pbsmem
