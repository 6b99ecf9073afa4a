#include "admin/file_install.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <functional>

#include "base/error.hpp"
#include "base/file.hpp"

namespace pbsmem {
namespace {

void replace_path_atomically(const std::filesystem::path& name,
                             const std::function<bool(const char*)>& make) {
  const auto temporary_path = name.parent_path() / ".pbsmem-draft";
  unlink(temporary_path.c_str());
  try {
    if (!make(temporary_path.c_str()) || rename(temporary_path.c_str(), name.c_str()) != 0)
      throw_errno(name);
  } catch (const Error&) {
    unlink(temporary_path.c_str());
    throw;
  }
  // rename leaves both names when they already are one file.
  unlink(temporary_path.c_str());
  if (fsync(open_file(name.parent_path(), O_RDONLY).get()) != 0) throw_errno(name);
}

}  // namespace

void install_file(const std::filesystem::path& name, std::string_view content, mode_t mode) {
  replace_path_atomically(name, [&](const char* temporary_path) {
    const Fd file(open(temporary_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return false;
    write_all(file.get(), content, name);
    return fchown(file.get(), 0, 0) == 0 && fchmod(file.get(), mode) == 0 && fsync(file.get()) == 0;
  });
}

void install_symlink(const std::filesystem::path& name, const std::filesystem::path& text) {
  replace_path_atomically(
      name, [&](const char* temporary_path) { return symlink(text.c_str(), temporary_path) == 0; });
}

void install_hard_link(const std::filesystem::path& name, const std::filesystem::path& existing) {
  replace_path_atomically(name, [&](const char* temporary_path) {
    return linkat(AT_FDCWD, existing.c_str(), AT_FDCWD, temporary_path, 0) == 0;
  });
}

}  // namespace pbsmem
