#include "scheduler/hook_call.hpp"

#include "base/time.hpp"
#include "captures.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

HookCall read_test_call(HookKind hook, const std::vector<std::string>& argv,
                        const Variables& environment = {{"PBS_NODENUM", "0"}}) {
  return read_hook_call(hook, argv, environment);
}

}  // namespace

TEST_CASE("Torque before 5.1.3 passes no script, and the job file is found all the same") {
  const HookCall before =
      read_test_call(HookKind::prologue, {"/t/mom_priv/prologue", "52[1].head", "alice", "staff",
                                          "fit", "pvmem=1gb", "batch", "proj1"});
  CHECK(before.job.request.pvmem == 1_GiB);
  CHECK(before.job.account == "proj1");
  CHECK(before.job.job_file == "/t/mom_priv/jobs/52-1.head.JB");

  const HookCall after = read_test_call(
      HookKind::epilogue, {"/t/mom_priv/epilogue", "7.head", "alice", "staff", "fit", "4242",
                           "pvmem=1gb", "mem=8kb,walltime=100:01:01", "batch", "", "-10"});
  CHECK(after.session == 4242);
  CHECK(after.exit_status == -10);
  CHECK(after.used.mem == 8_KiB);
  CHECK(after.used.walltime == 100h + 61s);
  CHECK(after.job.job_file == "/t/mom_priv/jobs/7.head.JB");
}

TEST_CASE("missing arguments are unknown, and a bad resource spoils no other") {
  const HookCall bare = read_test_call(HookKind::epilogue, {"/m/epilogue", "7.head", "alice"}, {});
  CHECK(bare.job.request == Request{});
  CHECK_FALSE(bare.exit_status);
  CHECK_FALSE(bare.used.walltime);
  CHECK(read_test_call(HookKind::prologue,
                       {"/m/prologue", "7.head", "alice", "g", "n", "mem=?,=,9,pvmem=1gb"})
            .job.request == Request{.pvmem = 1_GiB});
}

TEST_CASE("a sister is known by the hook's name or by its node number") {
  CHECK(read_test_call(HookKind::prologue, {"/m/prologue.parallel", "7.h", "u"}, {}).job.role ==
        NodeRole::sister);
  // As when a site's own prologue.parallel runs the installed prologue.
  CHECK(read_test_call(HookKind::prologue, {"/m/prologue", "7.h", "u"}, {{"PBS_NODENUM", "2"}})
            .job.role == NodeRole::sister);
}

TEST_CASE("what is no hook call is refused") {
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{}, "called as ''"},
      {{"/m/epilogue", "7.head", "alice"}, "expected prologue or prologue.parallel"},
      {{"/m/prologue"}, "'' is not a job id"},
      {{"/m/prologue", "--help"}, "'--help' is not a job id"},
      {{"/m/prologue", "7/../../x", "alice"}, "is not a job id"},
      {{"/m/prologue", "7.head"}, "names no user"}};
  for (const auto& row : cases) {
    CHECK(test::capture_error_message([&] {
            read_test_call(HookKind::prologue, row.first);
          }).contains_text(row.second));
  }
}

TEST_CASE("OpenPBS's three arguments are completed from the job file") {
  const test::TemporaryFileTree tree(
      {{"jobs/7.pbssrv.JB", test::read_capture("openpbs/forged.n1.JB")}});
  const Job job =
      read_test_call(HookKind::prologue, {tree / "prologue", "7.pbssrv", "bob", "bob", "mem=1kb"},
                     {{"PBS_JOBDIR", "/home/bob"}})
          .job;
  CHECK(job.name == "odd");
  CHECK(job.request.pvmem == 1_GiB);
  CHECK(job.node == "n1");
  CHECK(job.get_run_id() == "7.pbssrv+1");
}

TEST_CASE("the Python hook's call is read on both kinds of node") {
  const test::TemporaryFileTree tree(
      {{"jobs/7.pbssrv.JB", test::read_capture("openpbs/forged.n2.JB")}});
  const auto read_python_call = [&](HookKind hook, std::vector<std::string> fields) {
    fields.insert(fields.begin(),
                  {"/usr/libexec/pbsmem/x", "--openpbs-hook", "id=7.pbssrv", "user=bob", "name=a=b",
                   "mom_priv=" + tree.get_root_directory().string()});
    return read_test_call(hook, fields, {});
  };
  const HookCall first = read_python_call(
      HookKind::epilogue, {"role=first", "node=n1", "session=3529", "exit_status=5",
                           "used=mem=6304kb", "stdout_file=/s/7.OU", "stderr_file=/s/7.ER"});
  CHECK_FALSE(first.is_direct);
  CHECK(first.job.scheduler == Scheduler::openpbs);
  CHECK(first.job.name == "a=b");
  CHECK(first.session == 3529);
  CHECK(first.exit_status == 5);
  CHECK(first.used.mem == 6304_KiB);
  CHECK(first.stdout_file == "/s/7.OU");
  CHECK(first.stderr_file == "/s/7.ER");

  const HookCall sister =
      read_python_call(HookKind::prologue, {"role=sister", "node=n2.example.org", "session=407"});
  CHECK(sister.job.role == NodeRole::sister);
  CHECK(sister.job.node == "n2");
  CHECK_FALSE(sister.session);
}

}  // namespace pbsmem
