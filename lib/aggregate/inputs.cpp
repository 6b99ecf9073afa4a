#include "aggregate/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/error.hpp"

namespace pbsmem::summary {
namespace {

namespace fs = std::filesystem;

bool is_compressed_file(const fs::path& path) {
  const fs::path extension = path.extension();
  return extension == ".gz" || extension == ".xz" || extension == ".zst" || extension == ".bz2";
}

std::string format_compression_error(const std::string& path, InputFormat format) {
  return fmt::format("{}: compressed; pipe it through zcat to 'pbsmem summary {}-'", path,
                     format == InputFormat::accounting ? "--accounting " : "");
}

/// A ledger may have been rotated, to NAME.jsonl.1 or NAME.jsonl-20270104.
bool matches_format(std::string_view name, InputFormat format) {
  if (format == InputFormat::accounting) return !name.starts_with('.');
  return is_record_file(name) || (name.contains(".jsonl") && !name.starts_with('.'));
}

/// A shell's `pbsmem-*` also expands to the other formats of each record.
bool is_rendered_record(fs::path path) {
  const fs::path extension = path.extension();
  std::error_code error;
  return (extension == ".csv" || extension == ".html" || extension == ".txt") &&
         is_record_file(path.replace_extension(".json").native()) && fs::exists(path, error);
}

std::error_code search_directory(const fs::path& directory, InputFormat format,
                                 std::vector<InputFile>& files,
                                 std::vector<std::string>& read_errors) {
  std::error_code directory_error;
  for (fs::directory_iterator entry(directory, directory_error);
       !directory_error && entry != end(entry); entry.increment(directory_error)) {
    const std::string name = entry->path().filename();
    std::error_code error;
    if (entry->is_directory(error)) {
      if (name.starts_with('.') || entry->is_symlink(error)) continue;
      error = search_directory(entry->path(), format, files, read_errors);
    } else if (!matches_format(name, format)) {
      continue;
    } else if (is_compressed_file(name)) {
      read_errors.push_back(format_compression_error(entry->path(), format));
    } else if (entry->is_regular_file(error)) {
      files.push_back({entry->path(), format});
    }
    if (error)
      read_errors.push_back(fmt::format("{}: {}", entry->path().native(), error.message()));
  }
  return directory_error;
}

}  // namespace

bool is_record_file(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  return (name.starts_with("pbsmem-") || name.starts_with(".pbsmem-")) && name.ends_with(".json");
}

std::vector<InputFile> find_input_files(const std::vector<std::string>& paths, InputFormat format,
                                        std::vector<std::string>& read_errors) {
  std::vector<InputFile> files;
  // Each path once: two readers of standard input would split its lines.
  for (const std::string& path : std::set(paths.begin(), paths.end())) {
    std::error_code error;
    if (path != "-" && fs::is_directory(path, error)) {
      error = search_directory(path, format, files, read_errors);
    } else if (is_compressed_file(path)) {
      throw Error(format_compression_error(path, format));
    } else if (!is_rendered_record(path)) {
      files.push_back({path, format, true});
    }
    if (error) throw Error(fmt::format("{}: {}", path, error.message()));
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace pbsmem::summary
