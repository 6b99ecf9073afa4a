#include "codec/record_json.hpp"

#include "base/error.hpp"
#include "codec/filler.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

Record make_two_node_record() {
  Record record{.job_id = "7.head", .exit_status = 1, .cores = 6, .verdict = Verdict::limit_hit};
  record.peaks.rss = 3000_B;
  record.nodes = {{.name = "n1", .cores = 2}, {.name = "n2", .cores = 4}};
  record.nodes[0].measurement.peaks.rss = 1000_B;
  record.nodes[1].measurement.peaks.rss = 2000_B;
  return record;
}

std::string replace_first_occurrence(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

using Catch::Matchers::Predicate;

auto match_substring(const std::string& substring) {
  return Predicate<std::string>(
      [substring](const std::string& text) { return text.contains(substring); }, substring);
}

TEST_CASE("a record and a node round-trip through JSON") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    RandomValueGenerator filler{std::mt19937_64(seed)};
    Record record;
    filler.fill_value(record);
    filler.fill_value(record.nodes.emplace_back());
    REQUIRE(parse_record(serialize_record(record)) == record);
    REQUIRE(parse_node_report(serialize_node_report(record.nodes[0])) == record.nodes[0]);
  }
}

TEST_CASE("invalid UTF-8 and out-of-range sizes are serialized as a valid record") {
  Record record = make_two_node_record();
  record.job_name = "caf\xE9";
  record.peaks.swap = 0_B - 5_B;
  const Record read = parse_record(serialize_record(record));
  CHECK(read.job_name == "caf\uFFFD");
  CHECK(read.peaks.swap == 0_B);
  CHECK_THAT(serialize_ledger_line(record, 0), match_substring("caf\uFFFD"));
}

TEST_CASE("a ledger line has its own node's figures, and the outcome only on the first") {
  const std::string first = serialize_ledger_line(make_two_node_record(), 0);
  const std::string sister = serialize_ledger_line(make_two_node_record(), 1);
  CHECK(first.find('\n') == first.size() - 1);
  CHECK_THAT(first, match_substring(R"("node":"n1","role":"first","node_cores":2)") &&
                        match_substring(R"("peak_rss_bytes":1000,)") &&
                        match_substring(R"("cores":6,)") &&
                        match_substring(R"("exit_status":1,"verdict":"limit_hit")"));
  CHECK_THAT(sister, match_substring(R"("node":"n2","role":"sister","node_cores":4)") &&
                         match_substring(R"("peak_rss_bytes":2000,)") &&
                         match_substring(R"("node_count":2,)") &&
                         match_substring(R"("exit_status":null,"verdict":null)"));
}

TEST_CASE("a ledger line parses into a record of its own node") {
  Record record = make_two_node_record();
  record.problem_size = 2.5;
  const LedgerLine first = parse_ledger_line(serialize_ledger_line(record, 0));
  CHECK(first.role == NodeRole::first);
  CHECK(first.node_count == 2);
  CHECK(first.record.verdict == Verdict::limit_hit);
  CHECK(first.record.problem_size == 2.5);
  const LedgerLine sister = parse_ledger_line(serialize_ledger_line(record, 1));
  CHECK(sister.role == NodeRole::sister);
  CHECK(sister.record.nodes == std::vector{record.nodes[1]});
  CHECK(sister.record.peaks.rss == 2000_B);
  CHECK_THROWS_WITH(parse_ledger_line(serialize_record(record)), match_substring("role"));
}

TEST_CASE("parse_record rejects invalid input and names the cause") {
  const std::string valid = serialize_record(make_two_node_record());
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"elapsed_s,node", "not JSON"},
      {valid.substr(0, valid.size() - 2), "unexpected end of input"},
      {std::string("\xFF\xFE{\0", 4), "UTF-16"},
      {"[1]", "not a pbsmem record"},
      {std::string(100'000, '['), "nested over 16 deep"},
      {R"({"format": 2})", "newer pbsmem"},
      {serialize_ledger_line(make_two_node_record(), 0), "a ledger line"},
      {replace_first_occurrence(valid, "1000", "-1"),
       ".nodes.peak_rss_bytes: expected a whole number"},
      {replace_first_occurrence(valid, "1000", "18446744073709551615"), "expected a whole number"},
      {replace_first_occurrence(valid, "1000", "1e999"), "not JSON"},
      {replace_first_occurrence(valid, "limit_hit", "fine"), ".verdict: expected a verdict"},
      {replace_first_occurrence(valid, R"("rss_bytes": [])", R"("rss_bytes": [1])"),
       "columns of one length"},
  };
  for (const auto& [text, cause] : cases)
    CHECK_THROWS_WITH(parse_record(text), match_substring(cause));
  CHECK_THROWS_WITH(parse_node_report(std::string(2 << 20, ' ')), match_substring("over 1 MiB"));
  CHECK_THROWS_AS(parse_node_report("{}"), Error);
  CHECK(parse_record("\xEF\xBB\xBF" + valid) == make_two_node_record());
}

TEST_CASE("verdict names round-trip") {
  CHECK(get_verdict_name(Verdict::scheduler_killed) == "scheduler_killed");
  CHECK(parse_verdict("used_too_much") == Verdict::used_too_much);
  CHECK_FALSE(parse_verdict("Fit"));
}

}  // namespace
}  // namespace pbsmem
