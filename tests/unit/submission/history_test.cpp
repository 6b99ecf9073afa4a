#include "store/history.hpp"

#include <fmt/ranges.h>

#include "base/file.hpp"
#include "base/shell_quote.hpp"
#include "submission/resubmission.hpp"
#include "submission/run_factory.hpp"
#include "support/catch.hpp"

namespace pbsmem::test {
namespace {

class HistoryFixture {
 protected:
  void append_job_run(const HistoricalRun& run, const Submission& submission = {}) const {
    replace_file(directory_ / fmt::format("node{}-2027-01.jsonl", ++file_count_),
                 serialize_history_lines(run.record, submission));
  }

  std::string list_similar_ids(const RunSelector& selector) const {
    std::vector<std::string> ids;
    for (const HistoricalRun& run : find_similar_runs(directory_, selector, kFirstEndTime + 24h)) {
      ids.push_back(run.record.job_id);
    }
    return fmt::to_string(fmt::join(ids, " "));
  }

  std::vector<std::string> plan_commands(const std::string& job_id) const {
    const auto plan = plan_resubmission(find_job_runs({directory_}, job_id));
    if (!plan) return {plan.error()};
    std::vector<std::string> commands;
    for (const QsubCommand& command : plan->commands) {
      commands.push_back(fmt::to_string(fmt::join(command.format_arguments(), " ")));
    }
    return commands;
  }

  TemporaryDirectory home_{std::filesystem::temp_directory_path()};
  std::filesystem::path directory_ = get_history_directory(home_.get_path());
  bool is_created_ = create_history_directory(directory_);
  mutable int file_count_ = 0;
};

TEST_CASE_METHOD(HistoryFixture, "history lines round-trip, and old files expire", "[history]") {
  REQUIRE(is_created_);
  for (const char* name : {"node9-2020-01.jsonl", "notes.jsonl"})
    replace_file(directory_ / name, "");
  HistoricalRun run = make_historical_run(7, 1_GiB);
  run.record.end_time = get_wall_time();
  run.record.nodes.push_back(make_historical_run(7, 2_GiB).record.nodes.front());
  run.record.nodes.back().name = "node2";
  const Submission submission{
      "/a/pbsmem-7.json", "/a/j \"1\".pbs", "/a", {"-N", "a b"}, {{"A", "1"}}};
  // A line that a full disk truncated.
  replace_file(get_history_file(directory_, run.record), R"({"format":1,"job_id":"7.head","jo)");
  append_to_history(directory_, run.record, submission);

  CHECK_FALSE(path_exists(directory_ / "node9-2020-01.jsonl"));
  CHECK(path_exists(directory_ / "notes.jsonl"));
  for (const char* id : {"7", "7.head", "7.head.example.org"}) {
    const auto runs = find_job_runs({directory_}, id);
    REQUIRE(runs.size() == 1);
    CHECK(runs[0].record.peaks.rss == 3_GiB);
    CHECK(parse_submission(runs[0].first_line) == submission);
  }
  for (const char* id : {"70", "7.other", "7[1]"}) CHECK(find_job_runs({directory_}, id).empty());
  CHECK_FALSE(create_history_directory(get_history_directory(home_.get_path() / "missing")));
}

TEST_CASE_METHOD(HistoryFixture, "runs are matched by script and name", "[history]") {
  append_job_run(make_historical_run(1, 1_GiB), {.script_path = "/a/fit"});
  append_job_run(make_historical_run(2, 1_GiB), {.script_path = "/b/fit"});
  HistoricalRun task = make_historical_run(3, 1_GiB);
  set_array_index(task, 3, 12);
  task.record.job_name = "fit-12";
  append_job_run(task, {.script_path = "/a/fit"});
  HistoricalRun expired = make_historical_run(4, 1_GiB);
  *expired.record.end_time -= kHistoryRetention;
  append_job_run(expired);

  CHECK(list_similar_ids({"fit", "/a/fit"}) == "1.head 3[12].head");
  CHECK(list_similar_ids({"other", "/b/fit"}) == "2.head");
  CHECK(list_similar_ids({"fit", "/c/fit"}).empty());
  CHECK(list_similar_ids({"fit", "/c/fit", true}) == "1.head 2.head 3[12].head");
  CHECK(list_similar_ids({"fit", "/a/fit", true, true}).empty());
}

TEST_CASE_METHOD(HistoryFixture, "a large array keeps its early extremes", "[history]") {
  for (int index = 0; index < 130; ++index) {
    HistoricalRun run = index == 1 ? make_memory_failure_run(index, "pvmem=1gb", "pvmem=2gb")
                                   : make_historical_run(index, index == 0 ? 900_MiB : 600_MiB);
    set_array_index(run, 5, index);
    append_job_run(run);
  }
  CHECK(list_similar_ids({"fit"}).starts_with("5[0].head 5[1].head "));
}

TEST_CASE_METHOD(HistoryFixture, "a resubmission changes only the request", "[resubmit]") {
  const auto make_submission = [](std::vector<std::string> arguments) {
    arguments.emplace_back("job.pbs");
    return Submission{.script_path = "/a/job.pbs", .directory = "/a", .arguments = arguments};
  };
  append_job_run(
      make_memory_failure_run(1, "pvmem=1gb", "pvmem=3gb"),
      make_submission({"-l", "PVMEM=1gb,walltime=60", "-V", "-W", "depend=afterok:0,umask=022"}));
  CHECK(plan_commands("1") ==
        std::vector<std::string>{"-l walltime=60 -V -W umask=022 -l pvmem=3gb job.pbs"});
  append_job_run(make_historical_run(2, 1_GiB), make_submission({}));
  CHECK(plan_commands("2")[0].contains("no suggested request"));
  append_job_run(make_memory_failure_run(3, "pvmem=1gb", "pvmem=3gb"));
  CHECK(plan_commands("3")[0].contains("no script path"));

  const Scheduler scheduler = GENERATE(Scheduler::torque, Scheduler::openpbs);
  const bool is_torque = scheduler == Scheduler::torque;
  for (int index = 1; index <= 5; ++index) {
    HistoricalRun run =
        index == 2
            ? make_historical_run(index, 1_GiB)
            : make_memory_failure_run(index, "pvmem=1gb", index == 3 ? "pvmem=10gb" : "pvmem=2gb");
    run.record.scheduler = scheduler;
    set_array_index(run, 9, index);
    append_job_run(run, make_submission({is_torque ? "-t" : "-J", "1-5%2"}));
  }
  const auto expected = is_torque ? std::vector<std::string>{"-l pvmem=10gb -t 1,3-5%2 job.pbs"}
                                  : std::vector<std::string>{"-l pvmem=10gb -J 1-2:2%2 job.pbs",
                                                             "-l pvmem=10gb -J 3-5%2 job.pbs"};
  CHECK(plan_commands("9[]") == expected);
  CHECK(plan_commands("9") == expected);
  CHECK(plan_commands("9[4]")[0].starts_with("-l pvmem=2gb"));
}

TEST_CASE("arguments that the server joined are separated again", "[resubmit]") {
  const auto [joined, expected] = GENERATE(table<std::string, std::string>({
      {"-N a -lmem=1gb -zV job.pbs", "-N|a|-l|mem=1gb|-z|-V|job.pbs"},
      {"job.pbs -N a", "-N|a|job.pbs"},
      {"-o my dir/out my job.pbs", "-o|my dir/out|my job.pbs"},
      {"-v OPTS=a -o b,N=1 job.pbs", "-v|OPTS=a -o b,N=1|job.pbs"},
      {"-N a", "-N|a"},
      {"-N a removed.pbs", "unknown"},
      {"-V stray job.pbs", "unknown"},
      {"-Y job.pbs", "unknown"},
  }));
  const auto command = split_joined_arguments(
      Scheduler::torque, joined, {"OPTS=a -o b"},
      [](const std::string& path) { return path == "job.pbs" || path == "my job.pbs"; });
  CHECK((command ? fmt::to_string(fmt::join(command->format_arguments(), "|")) : "unknown") ==
        expected);
}

TEST_CASE("shell words are quoted where needed", "[resubmit]") {
  CHECK(quote_shell_word("nodes=1:ppn=2") == "nodes=1:ppn=2");
  CHECK(quote_shell_word("") == "''");
  CHECK(quote_shell_word("it's $a'") == R"('it'\''s $a'\''')");
}

}  // namespace
}  // namespace pbsmem::test
