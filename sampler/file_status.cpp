#include "sampler/file_status.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "store/ledger.hpp"

namespace pbsmem {
namespace {

std::string read_file_version(const std::filesystem::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return "";
  return fmt::format("{} {}.{}", info.st_ino, info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
}

ino_t read_inode_number(const std::filesystem::path& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 ? info.st_ino : 0;
}

}  // namespace

FileStatus read_file_status(const SamplerPaths& paths, const CheckpointStore& store,
                            const FileStatus& previous) {
  FileStatus status{.config_version = read_file_version(paths.config_file),
                    .config_file = previous.config_file,
                    .program_version = read_file_version(paths.program),
                    .socket_inode = read_inode_number(store.get_socket_path()),
                    .spooled_line_count = count_spooled_ledger_lines(store.get_path())};
  if (!status.config_file || status.config_version != previous.config_version) {
    status.config_file = std::make_shared<ConfigFile>(ConfigFile::load_file(paths.config_file));
  }
  return status;
}

}  // namespace pbsmem
