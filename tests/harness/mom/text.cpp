#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "mom.hpp"

namespace mom {

StringList split_string(const std::string& text, char separator) {
  StringList parts;
  for (std::size_t offset = 0; offset < text.size(); offset += parts.back().size() + 1) {
    parts.push_back(text.substr(offset, text.find(separator, offset) - offset));
  }
  return parts;
}

std::string join_strings(const StringList& parts, char terminator) {
  std::string text;
  for (const std::string& part : parts) text += part + terminator;
  return text;
}

std::string read_all(int descriptor) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = read(descriptor, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), size);
  }
  return text;
}

std::string read_file(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY);
  std::string text = read_all(file);
  close(file);
  return text;
}

void write_all(int descriptor, const std::string& text) {
  // A write to a disconnected client is ignored.
  [[maybe_unused]] const ssize_t written = write(descriptor, text.data(), text.size());
}

void write_file(const std::string& path, const std::string& text, mode_t mode) {
  const std::string temporary_path = path + ".new";
  const int file = open(temporary_path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, mode);
  write_all(file, text);
  close(file);
  std::rename(temporary_path.c_str(), path.c_str());
}

}  // namespace mom
