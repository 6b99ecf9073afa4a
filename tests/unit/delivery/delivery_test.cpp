#include <fcntl.h>
#include <unistd.h>

#include "delivery/job_logs.hpp"
#include "delivery/mail.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem::test {
namespace {

TEST_CASE("binary output is detected at either end of a log", "[delivery]") {
  using namespace std::string_literals;
  const std::string text(10'000, 'a');
  const auto [content, expected] = GENERATE_COPY(table<std::string, bool>({
      {"", false},
      {"caf\xe9 \x1b[1mbold\x1b[0m\r\n\t\b\a", false},
      {text + "\x01", false},
      {"\x1f\x8b\x08\0"s, true},
      {"name\0"s + text, true},
      {text + "\0"s, true},
      {"BZh91AY&SY\x01\x9c\x12\x03\xff\x15\x1c\x02", true},
  }));
  const TemporaryFileTree tree({{"log", content}});
  CHECK(has_binary_content({tree / "log"}) == expected);
}

TEST_CASE("a hole, and an earlier run's output, are not binary content", "[delivery]") {
  const TemporaryFileTree tree({{"sparse", ""}, {"rerun", std::string(1, '\0') + "text"}});
  resize_file(tree / "sparse", 1 << 20);
  CHECK_FALSE(has_binary_content({tree / "sparse"}));
  CHECK_FALSE(has_binary_content({tree / "rerun", 1}));
}

TEST_CASE("a log on a full disk does not abort finalization", "[delivery]") {
  const Checkpoint checkpoint;
  const Config config{.report_to = ReportStream::standard_error};
  const UserTaskRunner user_tasks(checkpoint.job, config);
  HookCall call;
  call.is_direct = true;
  const Fd saved_stderr(dup(STDERR_FILENO));
  dup2(open_file("/dev/full", O_WRONLY).get(), STDERR_FILENO);
  CHECK_NOTHROW(JobLogs(user_tasks, checkpoint, call).append_report("report", Clock::now()));
  dup2(saved_stderr.get(), STDERR_FILENO);
}

TEST_CASE("a blocked mail command times out", "[delivery]") {
  const TemporaryFileTree tree({{"mailer", "exec sleep 600"}});
  const Config config{.mail_command = "/bin/sh " + (tree / "mailer").native()};
  CHECK_THROWS_WITH(run_mail_command(config, {"alice"}, "text", 50ms),
                    "/bin/sh timed out after 0.05 s");
}

}  // namespace
}  // namespace pbsmem::test
