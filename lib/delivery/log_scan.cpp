#include "delivery/log_scan.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "base/file.hpp"
#include "diagnosis/log_matcher.hpp"
#include "model/message_kind.hpp"

namespace pbsmem {
namespace {

constexpr std::size_t kMaxLogMatches = 32;
constexpr std::int64_t kScanChunkSize = 64 << 10;

struct FileScan {
  std::vector<LogMatch> matches;
  bool is_complete = true;
};

/// Absent if the file is unreadable, or if `deadline` passed first.
std::optional<FileScan> scan_file(const OutputFile& output, ScanExtent extent, Deadline deadline) {
  struct stat status{};
  // Opening a terminal or a FIFO could disturb it.
  if (stat(output.path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  const Fd file(open(output.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  if (!file) return std::nullopt;
  LogMatcher matcher(output.path);
  const auto buffer = std::make_unique_for_overwrite<char[]>(kScanChunkSize);
  const auto scan_range = [&](std::int64_t offset, std::int64_t end) {
    while (offset < end && Clock::now() < deadline) {
      const auto size = static_cast<std::size_t>(std::min(kScanChunkSize, end - offset));
      const ssize_t count = pread(file.get(), buffer.get(), size, offset);
      if (count <= 0) break;
      matcher.scan_chunk({buffer.get(), static_cast<std::size_t>(count)});
      offset += count;
    }
    return offset >= end;
  };
  // A file that is now shorter than the offset has been rewritten.
  const std::int64_t start = output.offset <= status.st_size ? output.offset : 0;
  if (extent == ScanExtent::whole ||
      Bytes(status.st_size - start) <= kSearchedHead + kSearchedTail) {
    if (!scan_range(start, status.st_size) && extent == ScanExtent::whole) return std::nullopt;
    return FileScan{matcher.finish_scan()};
  }
  scan_range(start, start + kSearchedHead.count());
  matcher.scan_chunk("\n");
  scan_range(status.st_size - kSearchedTail.count(), status.st_size);
  return FileScan{matcher.finish_scan(), false};
}

}  // namespace

void add_log_matches(NodeReport& node, std::vector<LogMatch> matches) {
  node.output_read = true;
  std::vector<LogMatch>& kept = node.log_matches;
  for (LogMatch& match : matches) {
    if (std::ranges::contains(kept, match)) continue;
    kept.push_back(std::move(match));
    if (kept.size() > kMaxLogMatches)
      kept.erase(std::ranges::max_element(kept, {}, get_message_kind));
  }
}

void scan_output_files(NodeReport& node, const std::vector<OutputFile>& outputs, ScanExtent extent,
                       Deadline deadline) {
  std::vector<std::optional<FileScan>> scans;
  scans.reserve(outputs.size());
  for (const OutputFile& output : outputs) {
    scans.push_back(scan_file(output, ScanExtent::ends, Deadline::max()));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!scans[i]) continue;
    const bool is_finished = scans[i]->is_complete || extent == ScanExtent::ends;
    auto whole = is_finished ? std::nullopt : scan_file(outputs[i], ScanExtent::whole, deadline);
    add_log_matches(node, std::move(whole ? whole->matches : scans[i]->matches));
  }
}

}  // namespace pbsmem
