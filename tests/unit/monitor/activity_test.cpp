#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>

#include "monitor/command_line.hpp"
#include "monitor/refusal_table.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

TEST_CASE("passwords and tokens are masked in a command line", "[activity]") {
  const std::vector<std::pair<std::string, std::string>> rows{
      {"/usr/bin/python3|fit.py|1000", "python3 fit.py 1000"},
      {"a|--password|x|--out|y", "a --password *** --out y"},
      {"a|--API-Key=x|-t|4", "a --API-Key=*** -t 4"},
      {"java|-Ddb.passwd=x|-Xmx4g", "java -Ddb.passwd=*** -Xmx4g"},
      {"env|AWS_SECRET_ACCESS_KEY=x|a", "env AWS_SECRET_ACCESS_KEY=*** a"},
      {"a|postgres://alice:x@db/t", "a postgres://alice:***"},
      {"a|https://x@host/repo", "a https://***"},
      {"a|https://host/f?id=1&access_token=x", "a https://host/f?id=1&access_token=***"},
      {"curl|-H|Authorization: Bearer x|-u|alice:x", "curl -H Authorization:*** -u ***"},
      {"mysql|-px|db", "mysql -p*** db"},
      {"sshpass|-p|x|ssh", "sshpass -p *** ssh"},
      {"sh|-c|mysql -px db", "sh -c 'mysql -p***'"},
      {"sh|-c|a --token x; b", "sh -c 'a --token ***'"},
      {"a|ghp_0123456789abcdefghij", "a ***"},
      {"mkdir|-p|out", "mkdir -p out"},
      {"a|--max-tokens|9|--tokenizer|bert", "a --max-tokens 9 --tokenizer bert"},
      {"a|\x1b[2J\n", "a ?[2J?"},
      {"", ""}};
  for (auto [arguments, expected] : rows) {
    std::ranges::replace(arguments, '|', '\0');
    CHECK(format_command_line(arguments) == expected);
  }
  CHECK(format_command_line(std::string(4000, 'x')).size() <= 240);
}

ProcessObservation make_observation(pid_t pid, std::string_view name, Bytes rss, pid_t parent = 1) {
  return {
      .id = {pid}, .parent = parent, .name = ProcessName(name), .peak_rss = rss, .peak_vmem = rss};
}

void run_step(StepTable& table, const ProcessObservation& process, Seconds start, int status) {
  JobStep& step = table.update_process(process, start, start).step;
  step.end = start + 10ms;
  step.exit_status = status;
  table.finish_process(process.id.pid);
}

TEST_CASE("steps stay bounded, and keep the largest and the last failure", "[activity]") {
  StepTable table;
  run_step(table, make_observation(2, "largest", 4_GiB), 0s, 0);
  for (int i = 1; i <= 3000; ++i) {
    run_step(table, make_observation(2, fmt::format("p{}", i), 1_MiB * (i % 50)), 1s * i, i % 2);
  }
  const auto steps = table.list_steps();
  CHECK(steps.size() <= StepTable::kMaxSteps);
  CHECK(steps.front().command == "largest");
  CHECK(std::ranges::contains(steps, "p2999", &JobStep::command));
}

TEST_CASE("forked workers join their parent's step, which survives a restart", "[activity]") {
  StepTable table;
  table.update_process(make_observation(2, "R", 100_MiB), 5s, 5s).step.command = "R --file=a.R";
  auto worker = make_observation(3, "R", 300_MiB, 2);
  worker.never_execed = true;
  run_step(table, worker, 6s, 1);
  run_step(table, make_observation(4, "sed", 2_MiB), 6s, 0);
  const auto steps = table.list_steps();
  REQUIRE(steps.size() == 1);
  CHECK(steps[0] == JobStep{"R --file=a.R", "R", 5s, {}, 2, 300_MiB, 300_MiB});

  StepTable resumed(steps);
  resumed.update_process(make_observation(2, "R", 100_MiB), 9s, 9s);
  CHECK(resumed.list_steps() == steps);
}

TEST_CASE("a refusal is classified by what its process does next", "[activity]") {
  using enum RefusalOutcome;
  const auto classify_sequence = [](std::vector<Bytes> sizes, const JobStep& exit,
                                    MappingKind kind = MappingKind::memory, Seconds interval = 0s) {
    RefusalTable table;
    Seconds at = 10s;
    for (const Bytes size : sizes) {
      table.add_refusal({2, size, kind}, {.step = {.program = "a"}}, at += interval, {});
    }
    table.record_exit(2, exit);
    const auto failures = table.list_failures();
    REQUIRE(failures.size() == 1);
    CHECK(failures[0].size == sizes[0]);
    return classify_refusal(failures[0], 1h);
  };
  const JobStep quick_failure{.end = 10.1s, .exit_status = 1};
  CHECK(classify_sequence({686_MiB, 687_MiB, 686_MiB}, quick_failure) == failed);
  CHECK(classify_sequence({1_GiB}, {.end = 15s, .signal = SIGSEGV}) == failed);
  CHECK(classify_sequence({1_GiB}, {.end = 10.1s, .exit_status = 0}) == survived);
  CHECK(classify_sequence({1_GiB}, {.end = 70s, .exit_status = 1}) == survived);
  CHECK(classify_sequence({1_GiB, 512_MiB, 256_MiB, 128_MiB}, quick_failure) == routine);
  CHECK(classify_sequence({128_MiB, 64_MiB}, quick_failure, MappingKind::malloc_arena) == routine);
  CHECK(classify_sequence(std::vector(50, 128_MiB), {.end = 60s, .signal = SIGTERM},
                          MappingKind::memory, 1s) == stalled);
}

TEST_CASE("growth is measured from the reading at the last refusal", "[activity]") {
  const auto measure_growth = [](std::optional<Bytes> last_peak_rss) {
    RefusalTable table;
    table.add_refusal({2, 1_GiB}, {}, 10s, ProcessStateAtFailure{.peak_rss = 10_MiB});
    table.add_refusal({2, 1_GiB}, {}, 11s, ProcessStateAtFailure{.peak_rss = last_peak_rss});
    table.record_exit(2, {.end = 12s, .peak_rss = 100_MiB, .exit_status = 1});
    return table.list_failures().at(0).rss_growth;
  };
  CHECK(measure_growth(70_MiB) == 30_MiB);
  CHECK(measure_growth(101_MiB) == 0_B);
  CHECK_FALSE(measure_growth(std::nullopt));
}

TEST_CASE("a process that never runs after a refusal has stalled", "[activity]") {
  RefusalTable table;
  table.add_refusal({2, 1_GiB}, {}, 10s, {});
  table.record_cpu_time(2, 3s, 11s);
  table.record_cpu_time(2, 3s, 1h);
  CHECK(classify_refusal(table.list_failures()[0], 1h) == RefusalOutcome::stalled);
  table.record_cpu_time(2, 4s, 1h);
  CHECK(classify_refusal(table.list_failures()[0], 1h) == RefusalOutcome::survived);
}

TEST_CASE("a fatal refusal outlasts any number of survived ones", "[activity]") {
  RefusalTable table;
  for (pid_t pid = 1; pid <= 500; ++pid) {
    table.add_refusal({pid, 1_GiB}, {}, 1s * pid, {});
    table.record_exit(pid, {.end = 1s * pid, .exit_status = pid == 7 ? 1 : 0});
  }
  const auto failures = table.list_failures();
  CHECK(failures.size() == RefusalTable::kMaxEntries);
  CHECK(std::ranges::any_of(failures, has_process_failed));
}

TEST_CASE("a mapping is classified by its protection and flags", "[activity]") {
  using enum MappingKind;
  CHECK(classify_mapping(1_GiB, PROT_WRITE, MAP_PRIVATE) == memory);
  CHECK(classify_mapping(1_GiB, PROT_NONE, MAP_PRIVATE) == reservation);
  CHECK(classify_mapping(128_MiB, PROT_NONE, MAP_NORESERVE) == malloc_arena);
  CHECK(classify_mapping(8_MiB, PROT_NONE, MAP_STACK) == thread_stack);
  CHECK_FALSE(classify_mapping(1_GiB, PROT_WRITE, MAP_HUGETLB));
}

}  // namespace
}  // namespace pbsmem
