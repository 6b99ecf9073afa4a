#include "scheduler/running_jobs.hpp"

#include "support/catch.hpp"

namespace pbsmem {
namespace {

TEST_CASE("the nodes of running jobs are parsed from qstat -n -1", "[status]") {
  const std::string output = R"(
head:
Job ID   Username Queue Jobname SessID NDS TSK Memory Time     S   Time
-------- -------- ----- ------- ------ --- --- ------ -------- - ---------
7.head   alice    batch a/b       1234   2   4    1gb 01:00:00 R  00:00:05   n2/0-1+n1/0,3
8[1].he* alice    workq x         1235   2   3     --      --  R 00:00 n1/1*2+n3.site:15002/0
9.head   alice    batch queued      --   1   1     --      --  Q       --     --
6.head   alice    batch done      1200   1   1     --      --  C       --    n9/0
)";
  CHECK(parse_job_nodes(output) == std::vector<std::string>{"n2", "n1", "n3.site"});
  CHECK(parse_job_nodes("").empty());
}

}  // namespace
}  // namespace pbsmem
