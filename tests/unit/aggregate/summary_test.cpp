#include "aggregate/summary.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "aggregate/block_reader.hpp"
#include "aggregate/id_table.hpp"
#include "aggregate/natural_order.hpp"
#include "aggregate/suggestion.hpp"
#include "aggregate/value.hpp"
#include "codec/record_json.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem::summary {
namespace {

Record make_two_node_record() {
  Record record{.job_id = "7[1].head",
                .job_name = "Größe \"a\"\\\t",
                .user = "alice",
                .run_id = "7[1].head+1",
                .exit_status = -10,
                .end_time = WallTime(1'799'089'200s),
                .walltime = 1800.25s,
                .cores = 4,
                .request = {.mem = 16_GiB, .nodes = "1:ppn=3+1"},
                .verdict = Verdict::scheduler_killed,
                .explanation = {"One.", "Two."},
                .notes = {{"swapped", "It swapped."}, {"grew", "It grew."}},
                .suggested_request = "mem=32gb"};
  record.nodes = {{.name = "n1", .cores = 3, .measurement = {.peaks = {.rss = 11_GiB + 1_B}}},
                  {.name = "n2", .cores = 1, .measurement = {.peaks = {.rss = 1_GiB}}}};
  record.nodes[0].measurement.oom_kill = OomKill{"R"};
  return record;
}

TEST_CASE("every truncation of a ledger line is rejected, and spoils no later line", "[summary]") {
  std::string line = serialize_ledger_line(make_two_node_record(), 0);
  line.pop_back();
  EntryParser parser({.is_for_page = true});
  const auto parse_text = [&](const std::string& text) {
    const std::string buffer = text + '\n' + std::string(kEntryPadding, '}');
    return parser.parse_json({buffer.data(), text.size()});
  };
  for (std::size_t size = 1; size < line.size(); ++size) {
    CAPTURE(size);
    REQUIRE_THROWS_AS(parse_text(line.substr(0, size)), Error);
    REQUIRE_THROWS_AS(parse_text(line.substr(0, size) + line), Error);
  }
  CHECK(parse_text(line).record.job_name == make_two_node_record().job_name);
  const auto minimal = parse_text(R"({"run_id":"8+1","format":1})");
  CHECK(minimal.record.job_name.empty());
  CHECK(minimal.record.request == Request());
  CHECK(minimal.nodes.front() == NodeReport());
}

TEST_CASE("a record, its ledger lines, and both together give one summary", "[summary]") {
  const Record record = make_two_node_record();
  const test::TemporaryFileTree tree(
      {{"user/pbsmem-7-1.json", serialize_record(record)},
       {"ledger/n1-2027-01.jsonl", serialize_ledger_line(record, 0)},
       {"ledger/n2-2027-01.jsonl", serialize_ledger_line(record, 1)}});
  const std::string path = tree / GENERATE("user", "ledger", ".");

  const Summary by_array = build_summary({.paths = {path}, .keys = {GroupKey::array}});
  REQUIRE(by_array.groups.count_groups() == 1);
  const Group array = by_array.groups.get_group(0);
  CHECK(array.get_totals().job_count == 1);
  CHECK(array.get_totals().count_outcome(RunOutcome::died_of_memory) == 1);
  CHECK(array.get_percentiles().peak_max == 12_GiB + 1_B);
  CHECK(by_array.suggester.suggest_request(array) == "mem=32gb");
  CHECK(format_memory_failure_tasks(array) == "-t 1");

  const Summary by_node = build_summary({.paths = {path}, .keys = {GroupKey::node}});
  REQUIRE(by_node.groups.count_groups() == 2);
  for (const std::size_t index : {0, 1}) {
    const Group node = by_node.groups.get_group(index);
    const bool is_first = by_node.dataset->strings[node.get_first_row().node] == "n1";
    CHECK(node.get_totals().requested.get_reserved_gib_hours().value() ==
          Approx((is_first ? 12 : 4) * 1800.25 / 3600));
  }
}

TEST_CASE("totals are the same from large groups, small groups and nodes", "[summary]") {
  Record record = make_two_node_record();
  std::string ledger;
  for (int index = 0; index < 600; ++index) {
    record.run_id = record.job_id = fmt::format("{}.head", index);
    record.end_time = WallTime(1s * index);
    record.exit_status = index % 3;
    record.verdict = index % 3 == 0 ? Verdict::fit : Verdict::limit_hit;
    ledger += serialize_ledger_line(record, 0) + serialize_ledger_line(record, 1);
  }
  const test::TemporaryFileTree tree({{"a.jsonl", ledger}});
  const GroupKey key = GENERATE(GroupKey::user, GroupKey::array, GroupKey::node);
  const Summary summary = build_summary({.paths = {tree / "a.jsonl"}, .keys = {key}});
  CHECK(summary.totals.job_count == 600);
  CHECK(summary.totals.count_outcome(RunOutcome::died_of_memory) == 400);
  CHECK(summary.totals.requested.get_unused_gib_hours().value() ==
        Approx(200 * 4 * 1800.25 / 3600));
  CHECK(summary.totals.first_end == WallTime(0s));
  CHECK(summary.totals.last_end == WallTime(599s));
}

TEST_CASE("a value is checked alike at the predicted key and at another", "[summary]") {
  const auto [field, expected] = GENERATE(table<const char*, const char*>({
      {R"("cores":4)", ""},
      {R"("cores" : 4e0)", ""},
      {R"("limits":{"a":[1,{"cores":"x"}]})", ""},
      {R"("cores":"4")", R"("cores" is not a number)"},
      {R"("cores":[4])", R"("cores" is not a number)"},
      {R"("request":4)", R"("request" is not an object)"},
      {R"("cores":)", "torn, or not JSON"},
      {R"("user":"a":1})", "torn, or not JSON"},
      {R"("limits":{"a":[1})", "torn, or not JSON"},
      {R"("limits":{} 1)", "torn, or not JSON"},
  }));
  const std::string line = fmt::format(R"({{"format":1,{},"run_id":"1"}})", field);
  const std::string buffer = line + std::string(kEntryPadding, '\n');
  EntryParser parser{Query()};
  // The first pass teaches the parser the order of the keys.
  for (int pass = 0; pass < 2; ++pass) {
    std::string error_message;
    try {
      parser.parse_json({buffer.data(), line.size()});
    } catch (const Error& error) {
      error_message = error.what();
    }
    CAPTURE(line, pass);
    CHECK(error_message == expected);
  }
}

TEST_CASE("a percentile is the same after a partition at a lower one", "[summary]") {
  for (int count = 1; count <= 120; ++count) {
    std::vector<int> values(count);
    std::ranges::iota(values | std::views::reverse, 1);
    CHECK(select_percentile(values, 50) == (count + 1) / 2);
    CHECK(select_percentile(values, 95, 50) == (count * 95 + 99) / 100);
    CHECK(select_percentile(values, 100, 95) == count);
  }
}

TEST_CASE("an id table keeps its ids through collisions and growth", "[summary]") {
  IdTable table;
  for (int pass = 0; pass < 2; ++pass) {
    for (std::uint32_t value = 0; value < 1000; ++value) {
      const auto is_match = [value](std::uint32_t id) { return id == value; };
      REQUIRE(table.find_or_insert_id(combine_hash(0, value % 300), is_match) == value);
    }
  }
}

TEST_CASE("numbers inside text compare by value", "[summary]") {
  const std::vector<std::string_view> ordered{"", "3[2]", "3[10]", "20", "n2", "n02", "n10", "nx"};
  for (std::size_t left = 0; left < ordered.size(); ++left) {
    for (std::size_t right = 0; right < ordered.size(); ++right) {
      CHECK((compare_in_natural_order(ordered[left], ordered[right]) == (left <=> right)));
    }
  }
}

TEST_CASE("ranks of strings agree with their comparison", "[summary]") {
  const std::vector<std::string> pieces{"0",
                                        "7",
                                        "10",
                                        "/",
                                        ":",
                                        "a",
                                        "é",
                                        {'\0'},
                                        "align_reads_",
                                        std::string(99, 'x'),
                                        std::string(254, '9'),
                                        std::string(254, '0')};
  std::mt19937 random(1);
  StringInterner strings;
  StringInterner::InternCache cache(strings);
  for (int count = 0; count < 3000; ++count) {
    std::string text;
    for (auto piece_count = random() % 5 + 1; piece_count > 0; --piece_count) {
      text += pieces[random() % pieces.size()];
    }
    cache.intern_value(std::string_view(text), hash_text(text));
  }
  const std::vector<std::uint32_t> ranks = rank_strings(strings);
  std::vector<std::string_view> ordered(strings.count_values());
  for (std::uint32_t id = 0; id < ranks.size(); ++id) ordered.at(ranks[id]) = strings[StringId{id}];
  CHECK(ordered.back().empty());
  for (std::size_t rank = 2; rank < ordered.size(); ++rank) {
    REQUIRE(std::is_lt(compare_in_natural_order(ordered[rank - 2], ordered[rank - 1])));
  }
}

TEST_CASE("no cell is wider than its bound", "[summary]") {
  for (int exponent = -700; exponent < 4000; ++exponent) {
    const double number = std::pow(1.01, exponent);
    const auto integer = static_cast<std::int64_t>(number);
    for (const CellValue& value : std::initializer_list<CellValue>{integer,
                                                                   -integer,
                                                                   Bytes(integer),
                                                                   ResourceHours{number},
                                                                   Fraction{number},
                                                                   Seconds(number),
                                                                   true,
                                                                   {}}) {
      CAPTURE(number, value.index());
      REQUIRE(format_cell(value).size() <= get_max_cell_width(value));
    }
  }
}

TEST_CASE("dates are parsed with or without a time and an offset", "[summary]") {
  const auto [text, expected] = GENERATE(table<const char*, const char*>({
      {"2027-02", "2027-02-01T00:00:00Z"},
      {"2027-02-03", "2027-02-03T00:00:00Z"},
      {"2027-02-03 18:30", "2027-02-03T18:30:00Z"},
      {"2027-02-03T18:30:05.250Z", "2027-02-03T18:30:05Z"},
      {"2027-02-03T18:30-0530", "2027-02-04T00:00:00Z"},
      {"2027-02-03T00:30:00+01:00", "2027-02-02T23:30:00Z"},
      {"2027-02-03 00:30+01", "2027-02-02T23:30:00Z"},
      {"27-02-03", ""},
      {"2028-02-29T23:59:59Z", "2028-02-29T23:59:59Z"},
      {"2027-02-29T00:00:00Z", ""},
      {"2027-13-01T00:00:00Z", ""},
      {"2027-02-29", ""},
      {"2027-02-03-04", ""},
      {"2027", ""},
      {"", ""},
  }));
  const auto date = parse_date(text);
  CHECK((date ? format_rfc3339(*date) : "") == expected);
}

}  // namespace
}  // namespace pbsmem::summary
