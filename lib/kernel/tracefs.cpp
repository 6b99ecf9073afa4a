#include "kernel/tracefs.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/text.hpp"

namespace pbsmem {
namespace {

// glibc 2.17's headers lack the mount API.
constexpr long kFsopenCall = 430;
constexpr long kFsconfigCall = 431;
constexpr long kFsmountCall = 432;
constexpr unsigned kMountCloseOnExec = 1;
constexpr unsigned kFsconfigCreate = 6;

Fd mount_detached_tracefs() {
  const Fd context(static_cast<int>(syscall(kFsopenCall, "tracefs", kMountCloseOnExec)));
  if (!context ||
      syscall(kFsconfigCall, context.get(), kFsconfigCreate, nullptr, nullptr, 0) != 0) {
    return {};
  }
  return Fd(static_cast<int>(syscall(kFsmountCall, context.get(), kMountCloseOnExec, 0)));
}

}  // namespace

std::optional<Tracefs> Tracefs::open_directory() {
  const auto has_events = [](const Fd& directory) {
    return directory && faccessat(directory.get(), "events", X_OK, 0) == 0;
  };
  Fd directory(open("/sys/kernel/tracing", O_PATH | O_CLOEXEC));
  // From Linux 4.1, opening the debugfs path leaves an automount behind, so it comes last.
  if (!has_events(directory)) directory = mount_detached_tracefs();
  if (!has_events(directory))
    directory = Fd(open("/sys/kernel/debug/tracing/.", O_PATH | O_CLOEXEC));
  return has_events(directory) ? std::optional(Tracefs(std::move(directory))) : std::nullopt;
}

std::optional<std::uint64_t> Tracefs::read_event_id(const std::string& event) const {
  const Fd file(
      openat(directory_.get(), ("events/" + event + "/id").c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 32> text{};
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  return parse_number<std::uint64_t>(trim_whitespace(text.data()));
}

bool Tracefs::write_probe_command(const std::string& command) const {
  // O_TRUNC would delete every probe on the node.
  const Fd file(openat(directory_.get(), "kprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC));
  return file && write(file.get(), command.data(), command.size()) == std::ssize(command);
}

}  // namespace pbsmem
