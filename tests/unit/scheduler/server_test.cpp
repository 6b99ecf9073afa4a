#include "scheduler/server.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "captures.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

using AddressList = std::vector<std::string>;

/// A qstat and a qdel that note their arguments and give one answer.
struct FakeServer {
  test::TemporaryFileTree tree;
  Job job{.id = "7[1].head",
          .user = "alice",
          .client_dir = tree.get_root_directory(),
          .owner = "alice@head"};

  FakeServer(Scheduler scheduler, const std::string& answer, int status = 0) {
    job.scheduler = scheduler;
    tree.write_file("answer", answer);
    for (const char* name : {"qstat", "qdel"}) {
      tree.write_file(name, "#!/bin/sh\ncd \"${0%/*}\"; echo \"$@\" >asked; cat answer; exit " +
                                std::to_string(status));
      chmod((tree / name).c_str(), 0755);
    }
  }
  AddressList query_recipients() const {
    return parse_mail_recipients(
        job, fmt::to_string(fmt::join(query_mail_recipients(job, Clock::now() + 1min), ",")));
  }
  std::string read_arguments() const { return read_file(tree / "asked", 1_KiB); }
};

AddressList query_torque_recipients(const std::string& mail_users) {
  return FakeServer(Scheduler::torque,
                    "<Data><Job><Mail_Users>" + mail_users + "</Mail_Users></Job></Data>")
      .query_recipients();
}

}  // namespace

TEST_CASE("mail goes to the job's -M addresses") {
  const FakeServer torque(Scheduler::torque,
                          test::read_capture("torque/qstat-f-x.running-2node.xml"));
  CHECK(torque.query_recipients() == AddressList{"alice@example.invalid"});
  CHECK(torque.read_arguments() == "-f -x 7[1].head\n");
  const FakeServer openpbs(
      Scheduler::openpbs,
      "Job Id: 7\n    Mail_Users = a@example.org,b@exam\n\tple.org\n    Variable_List = A=1\n");
  CHECK(openpbs.query_recipients() == AddressList{"a@example.org", "b@example.org"});
}

TEST_CASE("mail goes to the owner where no plain address is given") {
  CHECK(query_torque_recipients("-oQ,|tee,/tmp/f,a b, a@x.org,a@x.org") == AddressList{"a@x.org"});
  CHECK(query_torque_recipients("a@x.org\nBcc: b") == AddressList{"alice@head"});
  CHECK(FakeServer(Scheduler::torque, "", 1).query_recipients() == AddressList{"alice@head"});
  CHECK(FakeServer(Scheduler::openpbs,
                   "Job Id: 7\n    Variable_List = A=\n    Mail_Users = b@x.org\n")
            .query_recipients() == AddressList{"alice@head"});
}

TEST_CASE("a job is deleted only if the server agrees") {
  FakeServer server(Scheduler::torque, "");
  CHECK(delete_job(server.job, Clock::now() + 1min));
  CHECK(server.read_arguments() == "7[1].head\n");
  server.job.id = "all";
  CHECK_FALSE(delete_job(server.job, Clock::now() + 1min));
  CHECK_FALSE(delete_job(FakeServer(Scheduler::torque, "", 1).job, Clock::now() + 1min));
  CHECK_FALSE(
      delete_job({.id = "7.head", .client_dir = server.tree / "none"}, Clock::now() + 1min));
}

}  // namespace pbsmem
