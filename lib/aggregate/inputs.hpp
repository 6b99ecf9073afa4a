// Which files a summary reads.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pbsmem::summary {

enum class InputFormat { json, accounting };

struct InputFile {
  std::string path;  ///< "-" is standard input
  InputFormat format = InputFormat::json;
  bool is_argument = false;  ///< given by the user, not found in a directory

  auto operator<=>(const InputFile&) const = default;
};

/// "pbsmem-4711.json" or ".pbsmem-4711.json", in any directory.
bool is_record_file(std::string_view path);

/// Each of `paths` that is not a directory, and the files of `format` at any depth of the others,
/// sorted. A file that is found but cannot be read adds to `read_errors`; an invalid path throws
/// Error.
std::vector<InputFile> find_input_files(const std::vector<std::string>& paths, InputFormat format,
                                        std::vector<std::string>& read_errors);

}  // namespace pbsmem::summary
