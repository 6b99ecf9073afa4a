#include "base/command.hpp"

#include <fcntl.h>
#include <sys/wait.h>

// Boost 1.74's headers do not include these.
#include <algorithm>
#include <boost/process/args.hpp>
#include <boost/process/child.hpp>
#include <boost/process/exe.hpp>
#include <boost/process/extend.hpp>
#include <boost/process/search_path.hpp>
#include <mutex>
#include <utility>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/subprocess.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxCommandOutput = 16_MiB;

/// A pipe that already holds all of `text`, so that no write blocks on the reader.
Fd make_preloaded_pipe(std::string_view text) {
  Pipe pipe = make_pipe();
  fcntl(pipe.writer.get(), F_SETPIPE_SZ, static_cast<int>(text.size()));
  fcntl(pipe.writer.get(), F_SETFL, O_NONBLOCK);
  write_all(pipe.writer.get(), text, "write to the command's stdin");
  return std::move(pipe.reader);
}

}  // namespace

std::optional<CommandResult> run_command(const std::vector<std::string>& argv, Deadline deadline,
                                         std::string_view input) {
  namespace bp = boost::process;
  const std::string& name = argv.at(0);
  const std::string program = name.contains('/') ? name : bp::search_path(name).string();
  if (program.empty()) throw Error(name + ": not found on PATH");

  const Fd in = make_preloaded_pipe(input);
  Pipe out = make_pipe();
  Pipe errors = make_pipe();
  const auto prepare = [&](auto&) {
    setpgid(0, 0);
    reset_signals();
    dup2(in.get(), STDIN_FILENO);
    dup2(out.writer.get(), STDOUT_FILENO);
    dup2(errors.writer.get(), STDERR_FILENO);
  };
  // Boost's exec-error pipe is not close-on-exec in the parent, so a child that another thread
  // forked meanwhile would hold it open, and this call would block until that child exits.
  static std::mutex spawn_mutex;
  std::unique_lock spawn_lock(spawn_mutex);
  std::error_code failure;
  bp::child child(bp::exe = program, bp::args = std::vector(argv.begin() + 1, argv.end()),
                  bp::extend::on_exec_setup = prepare, failure);
  spawn_lock.unlock();
  if (failure) throw Error(name + ": " + failure.message());
  // Boost's own timed wait and destructor can block; this one never does.
  child.detach();
  ChildProcess process(child.id());
  out.writer.reset();
  errors.writer.reset();

  CommandResult result;
  const auto status = process.wait_for_exit(
      {{out.reader.get(), &result.output}, {errors.reader.get(), &result.errors}},
      kMaxCommandOutput, deadline);
  if (!status) return std::nullopt;
  result.status = *status;
  return result;
}

}  // namespace pbsmem
