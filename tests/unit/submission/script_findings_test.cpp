#include "submission/script_findings.hpp"

#include "submission/run_factory.hpp"
#include "support/catch.hpp"

namespace pbsmem::test {
namespace {

TEST_CASE("an encoding that qsub refuses is an error on its first line", "[check]") {
  const auto [text, expected_codes, expected_line] = GENERATE(table<std::string, std::string, int>({
      {"#!/bin/sh\nprintf 'a\rb'\n", "", 0},
      {"#!/bin/sh\n#PBS -l mem=1gb\r\ntrue\r\n", "dos_line_endings!", 2},
      {"#!/bin/sh\rtrue\r", "dos_line_endings!", 1},
      {"\xEF\xBB\xBF#!/bin/sh\n", "invalid_encoding!", 1},
      {"#!/bin/sh\n# M\xC3\xBCller\n", "invalid_encoding!", 2},
      {std::string(50, '\n') + "# M\xC3\xBCller\n", "", 0},
  }));
  CAPTURE(text);
  const auto findings = check_encoding(text, Scheduler::torque);
  REQUIRE(format_finding_codes(findings) == expected_codes);
  if (!findings.empty()) CHECK(findings.front().line == expected_line);
  CHECK(check_encoding("# M\xC3\xBCller\n", Scheduler::openpbs).empty());
}

std::vector<JobFinding> check_script_syntax(const std::string& text, Scheduler scheduler) {
  return check_syntax(
      parse_script(text, "job.pbs", {.scheduler = scheduler, .skips_invalid_lines = true}), text);
}

// The errors are what the qsub of Torque 6.1.3 and of OpenPBS 23.06 refuse or misread.
TEST_CASE("syntax is checked as each scheduler's qsub reads it", "[check]") {
  const auto [text, torque_codes, openpbs_codes] =
      GENERATE(table<std::string, std::string, std::string>({
          {"-l nodes=2:ppn=4,walltime=100:90:00.5,cput=3600,mem=4G", "", ""},
          {"-l \"mem=4gb, walltime=1:00:00\"", "", ""},
          {"-N a#b", "", ""},
          {"-l ncpus=0", "", ""},
          {"-l nodes=1:ppn=0", "invalid_count!", "invalid_count!"},
          {"-l nodes=0", "invalid_count!", "invalid_count!"},
          {"-l select=0:ncpus=1", "invalid_count!", "invalid_count!"},
          {"-l walltime=1h,cput=$T", "invalid_time! invalid_time!", "invalid_time! invalid_time!"},
          {"-l walltime=1:00:00:00", "", "invalid_time!"},
          {"-l walltime=24", "time_without_unit", "time_without_unit"},
          {"-l mem=4 gb", "space_in_value!", "space_in_value!"},
          {"-l mem = 4gb", "space_in_value!", "space_in_value!"},
          {"-l mem=4gb, walltime=1:00:00", "space_in_value!", "space_in_value!"},
          {"-l mem=4gb,", "invalid_directive!", "invalid_directive!"},
          {"-l mem=4gb # enough", "", "invalid_directive!"},
          {"-l MEM=4gb", "misspelt_resource!", ""},
          {"-l nodes=1:PPN=2", "misspelt_resource!", ""},
          {"-l procs=4", "", "misspelt_resource!"},
          {"-l nodes=1:ppn=2:walltime=1:00:00", "misplaced_resource!", "misplaced_resource!"},
          {"-l nodes=1:ncpus=2", "misplaced_resource!", ""},
          {"-l select=1:ppn=2", "misplaced_resource!", "misplaced_resource!"},
          {"-l select=1:ncpus=2", "foreign_directive", ""},
          {"-t 1-3", "", "invalid_directive!"},
          {"-J 1-3", "invalid_directive!", ""},
          {"--mem=4G\n#PBS -l mem=$M", "invalid_directive! invalid_directive!",
           "invalid_directive! invalid_directive!"},
          {"-N a\n#SBATCH --mem=4G\n#SBATCH -c 2", "foreign_directive", "foreign_directive"},
          {"-N a\n#$ -l h_vmem=4G", "foreign_directive", "foreign_directive"},
          {"-N a\n# PBS -l mem=4gb", "ignored_directive", "ignored_directive"},
          {"-l mem=4gb\n#SBATCH --mem=4G\n# PBS -l mem=8gb", "", ""},
      }));
  CAPTURE(text);
  CHECK(format_finding_codes(check_script_syntax("#PBS " + text, Scheduler::torque)) ==
        torque_codes);
  CHECK(format_finding_codes(check_script_syntax("#PBS " + text, Scheduler::openpbs)) ==
        openpbs_codes);
}

TEST_CASE("a syntax finding gives the valid spelling", "[check]") {
  const auto [typed, expected_text] = GENERATE(table<std::string, std::string>({
      {"walltime=1h30m", "Write walltime=01:30:00."},
      {"walltime=2days", "Write walltime=48:00:00."},
      {"walltime=1-12:00:00", "Write walltime=36:00:00."},
      {"walltime=2:01:00:00", "Write walltime=49:00:00."},
      {"walltime=long", "Write walltime=HH:MM:SS."},
      {"mem=4 gb", "Write -l mem=4gb."},
  }));
  CHECK_THAT(check_script_syntax("#PBS -l " + typed, Scheduler::openpbs).at(0).text,
             Catch::EndsWith(expected_text));
}

TEST_CASE("a script's checksum depends only on its commands", "[check]") {
  const std::string checksum = compute_script_checksum("#PBS -l mem=1gb\nN=10\nfit $N\n");
  CHECK(compute_script_checksum("#PBS -l mem=9gb\r\n\r\n# size\r\n  N=10\r\nfit $N") == checksum);
  CHECK(compute_script_checksum("#PBS -l mem=1gb\nN=11\nfit $N\n") != checksum);
}

TEST_CASE("a script's mistakes are found, and a valid script has none", "[check]") {
  const auto [text, expected_codes] = GENERATE(table<std::string, std::string>({
      {"-l nodes=1:ppn=2:gpus=1,pvmem=2gb,mem=4gb,walltime=1:00:00", ""},
      {"-l select=2:ncpus=4:ngpus=1:mpiprocs=4:mem=8gb", ""},
      {"-l ncpus=4,mem=8gb,jobfs=1gb,wd,storage=scratch/a1", ""},
      {"-l mem=0", ""},
      {"-l pvem=2gb", "misspelt_resource!"},
      {"-l pvmme=2gb,waltime=10:00", "misspelt_resource! misspelt_resource!"},
      {"-l memory=2gb", "misspelt_resource!"},
      {"-l nodes=1:pnn=4", "misspelt_resource!"},
      {"-l select=1:ncpu=4:mme=2gb", "misspelt_resource! misspelt_resource!"},
      {"-l pvmem=2000", "size_without_unit!"},
      {"-l select=1:mem=8", "size_without_unit!"},
      {"-l mem=4294967296", "size_without_unit"},
      {"-l mem=4mb,pvmem=8mb", "size_too_small size_too_small!"},
      {"-l mem=1.5gb", "invalid_size!"},
      {"-l mem=1GiB", "invalid_size!"},
      {"-l mem=1gb\n#PBS -l mem=2gb", "overridden_resource"},
      {"-N a\ntrue\n#PBS -l mem=2gb", "ignored_directive"},
      {"-l pmem=4gb,pvmem=2gb", "contradictory_request"},
      {"-l mem=4gb,vmem=2gb", "contradictory_request"},
      {"-l nodes=1:ppn=2,mem=8gb,pvmem=1gb", "contradictory_request"},
      {"-l select=1:ncpus=2\n#PBS -l ncpus=2", "conflicting_resources!"},
      {"-l pvmem=4gb\njava -Xmx8g -jar a.jar", "heap_exceeds_limit!"},
      {"-l pvmem=4gb\nexport JAVA_OPTS='-Xmx4096M'", "heap_exceeds_limit!"},
      {"-l pvmem=33gb\njava -Xmx32g A", "heap_near_limit"},
      {"-l mem=4gb\njava -Xmx8g A", "heap_exceeds_request"},
      {"-l pmem=1gb\njava -Xmx2g A", "heap_exceeds_request"},
      {"-l pvmem=4gb\necho try -Xmx8g", ""},
      {"-l nodes=1,ppn=4", "misspelt_resource!"},
      {"-l pvmem=8gb\njava -Xmx16g -Xmx2g A # -Xmx9g\n# java -Xmx9g\njava -Xmx${N}g", ""},
  }));
  CAPTURE(text);
  const std::string script_text = "#PBS " + text + "\n";
  const JobScript script = parse_script(script_text, "job.pbs");
  std::vector<JobFinding> findings = check_directives(script);
  findings.append_range(check_request(script, {}, {}));
  findings.append_range(check_java_heap(script_text, script.job));
  CHECK(format_finding_codes(findings) == expected_codes);
}

TEST_CASE("a misspelling names its line and the intended resource", "[check]") {
  const auto findings = check_directives(parse_script("#!/bin/sh\n#PBS -l pvem=2gb\n", "job.pbs"));
  REQUIRE(findings.size() == 1);
  CHECK(findings[0].line == 2);
  CHECK(findings[0].text.contains("pvmem=2gb"));
}

TEST_CASE("a request is compared with the site's limits", "[check]") {
  SiteInfo site{.queues = {{.name = "batch"}, {.name = "large"}},
                .default_queue = "batch",
                .nodes = {{"thin", 32, 64_GiB}, {"fat", 16, 256_GiB}}};
  site.nodes.resize(8, NodeInfo(site.nodes.back()));
  site.queues[0].maximum.resources.mem = 32_GiB;
  site.queues[1].submit_name = "large";
  Config config;
  config.ram_per_core = 16_GiB;
  config.policy = PolicyMode::kill;
  const auto [directive, expected_codes] = GENERATE(table<std::string, std::string>({
      {"-l nodes=1:ppn=2,mem=32gb", ""},
      {"-l nodes=1:ppn=4,mem=33gb", "exceeds_queue!"},
      {"-q large -l nodes=4:ppn=16,mem=1000gb", ""},
      {"-q large -l procs=128,pmem=4gb", ""},
      {"-q large -l nodes=20:ppn=16", "exceeds_nodes!"},
      {"-q large -l nodes=1:ppn=64", "exceeds_nodes!"},
      {"-q large -l nodes=1:ppn=32,mem=100gb", "exceeds_nodes!"},
      {"-q large -l select=1:ncpus=32:mem=300gb", "exceeds_nodes!"},
      {"-l nodes=1:ppn=1,mem=20gb", "exceeds_ram_per_core!"},
      {"-l pvmem=20gb", "exceeds_ram_per_core"},
  }));
  CAPTURE(directive);
  const auto findings = check_request(parse_script("#PBS " + directive, "job.pbs"), site, config);
  CHECK(format_finding_codes(findings) == expected_codes);
  if (expected_codes == "exceeds_queue!") CHECK(findings[0].text.contains("Queue large"));
}

}  // namespace
}  // namespace pbsmem::test
