// A /proc made of files, whose processes a test declares.
#pragma once

#include <fmt/format.h>

#include <memory>

#include "kernel/procfs.hpp"
#include "support/tree.hpp"

namespace pbsmem::test {

struct FakeProcess {
  pid_t pid = 0;
  pid_t parent = 1;
  Bytes anonymous;
  std::string name = "work";
  uid_t uid = 1000;
  pid_t session = 0;
  std::uint64_t started = 500;
  std::uint64_t stack = 0;  ///< 0: one of its own
  bool never_execed = false;
  Bytes file;
  Bytes shared;
  Bytes swap;
  Bytes huge;
  Bytes peak_rss;
  std::int64_t faults = 0;
  std::int64_t reaped_faults = 0;
  Bytes page_tables;
  std::string smaps;
  std::string wchan;
};

constexpr KernelFeatures kNewKernel{.smaps_rollup = true, .rss_anon = true};
constexpr KernelFeatures kLinux310{};

class FakeProc {
 public:
  explicit FakeProc(KernelFeatures features = kNewKernel)
      : proc(std::make_shared<ProcFs>(tree.get_root_directory(), features)) {}

  void write_process(const FakeProcess& p) {
    const auto write_file = [&](const char* name, const std::string& text) {
      tree.write_file(fmt::format("{}/{}", p.pid, name), text);
    };
    const Bytes rss = p.anonymous + p.file + p.shared;
    const Bytes vmem = rss + p.swap + 8_MiB;
    const auto to_page_count = [](Bytes size) { return size.count() / get_page_size().count(); };
    const auto format_field = [](const char* key, Bytes size) {
      return fmt::format("{}:\t{} kB\n", key, size.count() / 1024);
    };
    write_file("stat",
               fmt::format("{} ({}) S {} 0 {} 0 -1 {} {} {} 0 0 0 0 0 0 20 0 1 0 {} 0 0 0 0 0 {} "
                           "0 0 0 0 0 0 0 0 0 17 0\n",
                           p.pid, p.name, p.parent, p.session, p.never_execed ? 0x40 : 0, p.faults,
                           p.reaped_faults, p.started, p.stack != 0 ? p.stack : 7000 + p.pid));
    write_file("statm", fmt::format("{} {} {} 1 0 {} 0\n", to_page_count(vmem), to_page_count(rss),
                                    to_page_count(p.file + p.shared), to_page_count(p.anonymous)));
    const std::string rss_by_kind = format_field("RssFile", p.file) +
                                    format_field("RssShmem", p.shared) +
                                    format_field("HugetlbPages", p.huge);
    write_file("status",
               fmt::format("Uid:\t{0}\t{0}\t{0}\t{0}\n", p.uid) + format_field("VmPeak", vmem) +
                   format_field("VmSize", vmem) + format_field("VmHWM", std::max(rss, p.peak_rss)) +
                   format_field("VmRSS", rss) + (proc->get_features().rss_anon ? rss_by_kind : "") +
                   format_field("VmPTE", p.page_tables) + format_field("VmSwap", p.swap));
    write_file("wchan", p.wchan);
    if (!p.smaps.empty())
      write_file(proc->get_features().smaps_rollup ? "smaps_rollup" : "smaps", p.smaps);
    if (p.pid != last_pid_ && insert_pid(p.pid)) {
      last_pid_ = p.pid;
      tree.write_file("loadavg", fmt::format("0.00 0.00 0.00 1/100 {}\n", p.pid));
    }
  }

  /// Its open files read as empty, as the kernel's do.
  void remove_process(pid_t pid) {
    const auto directory = tree / fmt::to_string(pid);
    for (const std::string& name : list_directory(directory)) {
      if (is_regular_file(directory / name)) resize_file(directory / name, 0);
    }
    remove_all(directory);
    std::erase(live_pids_, pid);
  }

  const TemporaryFileTree tree{{{"loadavg", "0.00 0.00 0.00 1/100 1\n"},
                                {"meminfo", "MemTotal: 67108864 kB\nMemAvailable: 60000000 kB\n"}}};
  const std::shared_ptr<ProcFs> proc;

 private:
  bool insert_pid(pid_t pid) {
    if (std::count(live_pids_.begin(), live_pids_.end(), pid) > 0) return false;
    live_pids_.push_back(pid);
    return true;
  }

  pid_t last_pid_ = 1;
  std::vector<pid_t> live_pids_;
};

}  // namespace pbsmem::test
