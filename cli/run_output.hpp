// A local job's stdout and stderr, which are searched for messages as a job's logs are.
//
// A file is searched afterwards. A pipe or a terminal stores nothing, so its data is relayed.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "base/file.hpp"
#include "cli/run_terminal.hpp"
#include "diagnosis/log_matcher.hpp"
#include "model/record.hpp"

namespace pbsmem::cli {

/// Copies one stream to its destination. When either end is closed, it closes the other.
class StreamRelay {
 public:
  explicit StreamRelay(int destination_fd);

  /// For a stderr that has the same destination as stdout.
  void merge_stderr() { includes_stderr_ = true; }
  /// In the job's process.
  void redirect_streams() const;
  void close_writer() { pipe_.writer.reset(); }

  /// Returns when the stream ends or `stop_fd` is readable.
  void relay_output_until(int stop_fd);
  /// After the job's exit: searches and writes what is buffered. A detached process relays for
  /// processes that outlive the job, and to a stalled reader of stdout.
  void finish_relay(NodeReport& node);

 private:
  bool read_chunk();
  bool write_chunk();
  void close_stream();
  void flush_buffer();

  int destination_fd_;
  bool includes_stderr_;
  std::optional<TerminalProxy> terminal_;
  Pipe pipe_;
  std::string buffer_;  ///< read and not yet written
  Bytes total_size_;
  LogMatcher matcher_;
};

class OutputCapture {
 public:
  /// Starts the relay threads, so that a failure to create one precedes the job.
  OutputCapture();

  /// In the job's process.
  void redirect_streams() const;
  /// In this process, once the job has started.
  void close_writers();
  /// After the job's exit: searches its streams and `other_files`.
  void finish_capture(NodeReport& node, std::vector<OutputFile> other_files);

 private:
  // Destroyed in reverse order: closing `stop_writer_` ends the threads, which are then joined.
  std::vector<OutputFile> files_;
  std::list<StreamRelay> relays_;
  Fd stop_reader_;
  std::vector<std::jthread> threads_;
  Fd stop_writer_;
};

}  // namespace pbsmem::cli
