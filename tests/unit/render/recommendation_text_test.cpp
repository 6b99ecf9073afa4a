#include "render/recommendation_text.hpp"

#include "support/catch.hpp"

namespace pbsmem {

TEST_CASE("advice names the text and the line that it replaces", "[render]") {
  using SentenceList = std::vector<std::string>;
  Recommendation recommendation{.changes = {{"nodes", "1:ppn=2", "1", 2},
                                            {"mem", "2gb", "1GB", 2},
                                            {"pmem", "2gb"},
                                            {"vmem", "9gb", "9gb", 3},
                                            {"pvmem", "2gb", "1gb", kCommandLine}},
                                .request = "nodes=1:ppn=2,mem=2gb,pmem=2gb,pvmem=2gb"};
  CHECK(
      format_recommendation(recommendation) ==
      SentenceList{"The advice replaces nodes=1 and mem=1GB on line 2 of the script and pvmem=1gb "
                   "on the qsub command line."});

  recommendation = {.changes = {{"memory", "2gb", "", 3}, {"swap", "2gb", "", 3}},
                    .queue = "large",
                    .reasons = {{ReasonCode::needs_other_queue, "mem", "", 2_GiB, 1_GiB}}};
  CHECK(format_recommendation(recommendation) ==
        SentenceList{
            "The job's queue does not allow mem=2gb: its maximum is 1gb. Submit it with qsub "
            "-q large, which takes it.",
            "In the job's -L request on line 3 of the script, use memory=2gb:swap=2gb."});
}

}  // namespace pbsmem
