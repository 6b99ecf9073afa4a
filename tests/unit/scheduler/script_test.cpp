#include "scheduler/script.hpp"

#include "support/catch.hpp"
#include "support/error.hpp"

namespace pbsmem {

TEST_CASE("a script's directives are read up to its first command") {
  const JobScript script = parse_script(R"(#!/bin/bash
# Fits the model. Don't ask for less.
#PBS -N fit -q batch@head -A proj1

#PBS -l nodes=1:ppn=4,walltime=01:00:00
#PBS -lpvmem=1gb -V -E -j oe -m abe -W depend=afterok:1.head
##PBS -l pvmem=9gb
# PBS -l pvmem=9gb
#PBS_O_WORKDIR is where it starts.
#PBS -S /bin/zsh@n1,/bin/sh
#PBS -v A=1,B="x, y",PBSMEM_REPORT_FILES=csv+html
cd "$PBS_O_WORKDIR"
#PBS -l mem=9gb
)",
                                        "job.sh");
  CHECK(script.job.scheduler == Scheduler::torque);
  CHECK(script.job.name == "fit");
  CHECK(script.job.queue == "batch");
  CHECK(script.job.account == "proj1");
  CHECK(script.job.request == Request{.pvmem = 1_GiB, .nodes = "1:ppn=4"});
  CHECK(script.job.variables ==
        Variables{{"A", "1"}, {"B", "x, y"}, {"PBSMEM_REPORT_FILES", "csv+html"}});
  CHECK(script.shell == "/bin/zsh");
}

TEST_CASE("a script reads the same however it was saved or typed") {
  for (const char* text :
       {"\xEF\xBB\xBF#PBS -l mem=2gb\r\n#PBS -l pvmem=1536mb\r\n",
        "#PBS -l mem=2GB\r#PBS -l PVMEM=1.5gb", "#PBS -l mem=2 GiB, pvmem = 1.5 G",
        ":\n  #PBS\t-l 'mem=2gb' -l pvmem=\"1536mb\"  # it's enough",
        "#PBS -l mem=2gb,\\\r\npvmem=1536mb",
        "#PBS -l mem=1gb,pvmem=1536mb\n#PBS\n#PBS -l mem=2gb"}) {
    CAPTURE(text);
    CHECK(parse_script(text, "f").job.request == Request{.mem = 2_GiB, .pvmem = 1536_MiB});
  }
}

TEST_CASE("select= marks a script for OpenPBS, and -L options add up") {
  const Job job =
      parse_script("#PBS -l select=2:ncpus=4:mem=8gb\n#PBS -l pvmem=1gw -J 1-9", "f").job;
  CHECK(job.scheduler == Scheduler::openpbs);
  CHECK(job.request ==
        Request{.mem = 16_GiB, .pvmem = 8_GiB, .select = "2:ncpus=4:mem=8gb", .ncpus = 8});
  CHECK(parse_script("#PBS -L tasks=2:lprocs=2:memory=1gb\n#PBS -L tasks=1:memory=1gb", "f")
            .job.request == Request{.mem = 3_GiB, .procs = 5, .tasks = 3});
}

TEST_CASE("of two settings, each scheduler's own wins, and the command line's over both") {
  const std::string text = "#PBS -l mem=1gb\n#PBS -l mem=2gb\nrun\n#PBS -l mem=9gb\n";
  CHECK(parse_script(text, "f").job.request.mem == 2_GiB);
  CHECK(parse_script(text, "f", {.first_directive_wins = true}).job.request.mem == 1_GiB);
  const JobScript script = parse_script(text, "f", {.scheduler = Scheduler::openpbs});
  CHECK(script.resource_settings ==
        std::vector<ResourceSetting>{{"mem", "1gb", 1}, {"mem", "2gb", 2, true}});
  CHECK(script.ignored_lines == std::vector{4});
  CHECK(parse_script(text, "f", {.scheduler = Scheduler::openpbs, .arguments = {"-l", "mem=3gb"}})
            .job.request.mem == 3_GiB);
}

TEST_CASE("the scheduler is inferred from what only one of them has") {
  for (const char* text :
       {"#PBS -l ncpus=4,mem=8gb,jobfs=1gb,wd", "#PBS -l ncpus=4", "#PBS -J 1-9"}) {
    CHECK(parse_script(text, "f").job.scheduler == Scheduler::openpbs);
  }
  for (const char* text :
       {"#PBS -l nodes=1,ncpus=4", "#PBS -l ncpus=4 -t 1-9", "#PBS -l mem=1gb"}) {
    CHECK(parse_script(text, "f").job.scheduler == Scheduler::torque);
  }
}

TEST_CASE("Torque ignores words after a value, and OpenPBS refuses them") {
  const char* text = "#PBS -l nodes=1:ppn=2 ;two cores - or n=3 GB -N fit";
  CHECK(parse_script(text, "f").job.request == Request{.nodes = "1:ppn=2"});
  CHECK(parse_script(text, "f").job.name == "fit");
  CHECK_THROWS_AS(parse_script(text, "f", {.scheduler = Scheduler::openpbs}), Error);
}

TEST_CASE("a bad directive is refused with its line and its cause") {
  const std::pair<std::string, const char*> cases[] = {
      {"#PBS -l pvmem=lots", "job.sh:2: pvmem: 'lots' is not a size"},
      {"#PBS -N a \\\n -q b\n#PBS -l", "job.sh:4: -l has no value"},
      {"#PBS -l mem=1,5gb", "'5gb' is not a resource"},
      {"#PBS -l nodes=1:ppn=4:pvmem=1gb", "expected ,pvmem= in place of :pvmem="},
      {"#PBS -l walltime=1:00:00 mem=2gb", "'mem=2gb' is not an option of qsub"},
      {"#PBS \u2013l mem=2gb", "a typographic dash"},
      {"#PBS --mem=2G", "'--mem=2G' is not an option of qsub"},
      {"#PBS -N \"fit", "the quote is not closed"},
      {"#pbs -l mem=2gb", "expected #PBS in capitals"},
      {"#PBS -N " + std::string(70'000, 'x'), "longer than the limit of 64 KiB"}};
  for (const auto& row : cases) {
    CHECK(test::capture_error_message([&] {
            parse_script("#!/bin/sh\n" + row.first, "job.sh");
          }).contains_text(row.second));
  }
  CHECK(test::capture_error_message([] {
          parse_script(std::string("\xFF\xFE#\0", 4), "f");
        }).contains_text("UTF-16"));
}

}  // namespace pbsmem
