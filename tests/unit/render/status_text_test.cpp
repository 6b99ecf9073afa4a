#include "render/status_text.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/status_json.hpp"
#include "render/metrics.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

JobStatus make_growing_job_status() {
  return {.job_id = "7[1].head",
          .job_name = "fit\x1b[2J",
          .user = "alice",
          .queue = "a\"b\\\n",
          .node = "n1",
          .rss = 900_MiB,
          .peak_rss = 950_MiB,
          .swap = 0_B,
          .growth_per_second = 10 << 20,
          .command = "R",
          .nearest_limit = "request",
          .nearest_limit_size = 1_GiB,
          .limit_used_share = 0.879,
          .time_to_limit = 12s,
          .limits = {{"request", 1_GiB, 900_MiB}, {"address_space", 4_GiB, 1_GiB}}};
}

TEST_CASE("the status table has each figure, and no control character", "[status]") {
  const NodeStatus node{
      "n1", 64_GiB, 16_GiB, 0_B, {{.job_id = "8.head"}, make_growing_job_status()}};
  const std::string text =
      render_status_table({parse_node_status(serialize_node_status(node))}, {}, {});
  const auto lines = split_string(text, '\n');
  CAPTURE(text);
  CHECK(lines.at(0).starts_with("n1: 2 running jobs; 16"));
  for (const char* cell : {"7[1] ", "fit?[2J", "900 MiB", "950 MiB", "87%", "+10 MiB/s", "12 s"}) {
    CHECK(lines.at(2).contains(cell));
  }
  CHECK_FALSE(lines.at(3).contains('0'));
}

TEST_CASE("the status table fits any window", "[status]") {
  const NodeStatus node{.name = "n1", .jobs = std::vector(30, make_growing_job_status())};
  const WindowSize window{GENERATE(1U, 40U, 79U), GENERATE(1U, 24U)};
  const std::string text = render_status_table({node}, {"n2 did not answer"}, window);
  CHECK(std::ranges::count(text, '\n') == static_cast<long>(window.row_count));
  for (const auto line : split_string(text, '\n')) CHECK(line.size() <= window.column_count);
  if (window.column_count >= 40 && window.row_count > 1) {
    CHECK((text.contains("87%") && text.contains("12 s") && text.contains("10 more lines")));
  }
}

TEST_CASE("metrics escape labels, omit unknown values and start counters at 0", "[status]") {
  const std::string text =
      render_metrics({make_growing_job_status(), {.job_id = "8.head"}},
                     {{get_counter_key(CounterFamily::verdict, "fit"), 3}}, {});
  const std::string labels = R"({job_id="7[1].head",user="alice",queue="a\"b\\?")";
  CAPTURE(text);
  CHECK(text.contains("pbsmem_job_memory_bytes" + labels + "} 943718400\n"));
  CHECK(text.contains("pbsmem_job_request_bytes" + labels + "} 1073741824\n"));
  CHECK(text.contains(labels + ",limit=\"address_space\"} 4294967296\n"));
  CHECK_FALSE(text.contains("8.head"));
  CHECK(text.contains("pbsmem_jobs_finished_total{verdict=\"fit\"} 3\n"));
  CHECK(text.contains("pbsmem_policy_actions_total{action=\"kill\"} 0\n"));
}

}  // namespace
}  // namespace pbsmem
