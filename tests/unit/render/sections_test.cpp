#include "render/sections.hpp"

#include "support/catch.hpp"

using namespace pbsmem;

TEST_CASE("an abbreviated command keeps the name of its script") {
  const auto [command, expected] = GENERATE(table<std::string, std::string>({
      {"sort --unique data/a.txt", "sort --unique data/a.txt"},
      {"R --no-echo --no-restore --file=fit.R", "R ... --file=fit.R"},
      {"R --no-echo --no-restore --file=/home/alice/fit.R", "R ... --file=.../fit.R"},
      {"python3 /home/alice/project/analysis/step1.py a/b", "python3 .../step1.py a/b"},
      {"bwa mem -t 8 reference.fa reads_1.fq reads_2.fq", "bwa mem -t 8 reference.fa reads..."},
  }));
  CHECK(abbreviate_command(command, 34) == expected);
}
