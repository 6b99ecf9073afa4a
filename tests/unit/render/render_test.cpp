#include "render/render.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/filler.hpp"
#include "diagnosis/log_patterns.hpp"
#include "render/ascii.hpp"
#include "support/catch.hpp"
#include "support/records.hpp"

namespace pbsmem::test {
namespace {

void check_log_layout(const std::string& report) {
  for (const std::string_view line : split_string(report, '\n')) {
    CAPTURE(line);
    REQUIRE(line.size() <= 80);
    REQUIRE(sanitize_ascii(line) == line);
  }
}

std::size_t count_lines(const std::string& text) { return std::ranges::count(text, '\n'); }

TEST_CASE("the log gives the answer first") {
  const Record record =
      RecordFixture("pvmem=3gb")
          .add_program("R", 2662_MiB, 2867_MiB)
          .set_timeline([](double time) { return 2662_MiB / (time > 0.5 ? 1 : 3); })
          .set_output("Error: cannot allocate vector of size 304.6 Mb")
          .set_field(&Record::help_text, "Large nodes are in the queue himem.")
          .set_exit_status(1)
          .build_explained_record();
  CHECK(render_log(record, "/home/alice/pbsmem-4711.json") ==
        R"(=========================== Memory report: 4711.head ===========================
Out of memory: R reached the per-process limit, pvmem=3gb.
It had 2.8 GiB mapped and was refused 305 MiB more.

Next time, ask for at least:   #PBS -l pvmem=6gb

Job          fit, queue batch, n1, 1 core, ran 01:00:00, exit 1
Peak memory  2.6 GiB at 00:30:00, mean 1.3 GiB
Requested    pvmem=3gb for each process
Evidence     "Error: cannot allocate vector of size 304.6 Mb"
             found in fit.e4711

   2.6 GiB |                                  ##################################
           |                                  ##################################
           |                                  ##################################
   1.3 GiB |                                  ##################################
           |####################################################################
           |####################################################################
         0 +--------------------------------------------------------------------
            00:00:00                      00:30:00                      01:00:00

Program   Processes   Largest RSS   Largest virtual size
R                 1       2.6 GiB   2.8 GiB (93% of the limit)

Help         Large nodes are in the queue himem.
Details      /home/alice/pbsmem-4711.json
================================================================================
)");
}

TEST_CASE("a short job that fitted gets a few lines, and one that never started gets none") {
  RecordFixture fixture("mem=1gb");
  fixture.enable_tracing();
  CHECK(
      render_log(RecordFixture(fixture).set_exit_status(-3).build_explained_record(), "x").empty());
  fixture.add_program("a", 500_MiB).set_field(&Record::walltime, 3s).set_timeline([](double) {
    return 500_MiB;
  });
  const std::string report = render_log(fixture.build_explained_record(), "x");
  CHECK(count_lines(report) == 5);
  CHECK(has_text(report, "Peak memory  500 MiB"));
  CHECK(has_text(render_log(fixture.set_exit_status(1).build_explained_record(), ""),
                 "500 MiB |###"));
}

TEST_CASE("evidence names no spool file") {
  Record record = RecordFixture("pvmem=1gb")
                      .add_program("a", 1_GiB)
                      .set_output("Out of memory!")
                      .build_explained_record();
  record.nodes[0].log_matches.at(0).file = "/var/spool/torque/spool/16.head.ER";
  CHECK(has_text(render_log(record, ""), "found in the job's error output\n"));
}

TEST_CASE("long evidence keeps its size") {
  const RecordFixture fixture =
      RecordFixture("pvmem=1gb")
          .add_program("R", 1_GiB)
          .set_output("Error in value[[3L]](cond) : fit: cannot allocate vector of size 762.9 Mb");
  CHECK(has_text(render_log(fixture.build_explained_record(), ""),
                 "\"...fit: cannot allocate vector of size 762.9 Mb\"\n"));
}

TEST_CASE("the peak says how sure it is") {
  const auto render_report = [](const RecordFixture& fixture) {
    return render_log(fixture.build_explained_record(), "");
  };
  const RecordFixture fixture = RecordFixture("mem=4gb").add_program("a", 3_GiB);
  CHECK(has_text(render_report(RecordFixture(fixture).set_field(&Peaks::rss_upper, 3100_MiB)),
                 "memory  3.0 GiB at"));
  CHECK(has_text(render_report(RecordFixture(fixture).set_field(&Peaks::rss_upper, 3400_MiB)),
                 "3.0 GiB (at most 3.3 GiB)"));
  CHECK(has_text(render_report(RecordFixture(fixture).set_field(&Peaks::at_least, true)),
                 "memory  at least 3.0 GiB"));
  CHECK(has_text(render_report(RecordFixture("mem=4gb")), "memory  not measured"));
}

TEST_CASE("a line never breaks inside a size or a command") {
  for (std::size_t before = 40; before < 80; ++before) {
    const std::string text =
        render_ascii_paragraph(std::string(before, 'x') + " 3 GiB, mpirun -x PBS_JOBID");
    CHECK((has_text(text, "3 GiB") && has_text(text, "mpirun -x PBS_JOBID")));
  }
}

TEST_CASE("the chart keeps a spike of one row among thousands") {
  std::vector<TimelineRow> rows;
  for (int i = 1; i <= 2000; ++i) rows.push_back({1s * i, i == 1234 ? 8_GiB : 10_MiB});
  const std::string chart = render_ascii_chart(rows);
  CHECK(chart.starts_with("   8.0 GiB |" + std::string(41, ' ') + "#\n"));
  CHECK(has_text(chart, "|...."));
}

TEST_CASE("200 nodes take a screenful in the log, and the full text has them all") {
  RecordFixture fixture("nodes=200:ppn=16,pmem=1gb");
  fixture.add_program("sim", 600_MiB, 0_B, 16).set_timeline([](double) { return 9_GiB; }, 3);
  fixture.select_node(150).add_program("sim", 1000_MiB, 0_B, 16);
  for (std::size_t node = 20; node < 40; ++node) fixture.select_node(node).drop_node_report();
  const Record record = fixture.build_explained_record();
  const std::string report = render_log(record, "x");
  CAPTURE(report);
  check_log_layout(report);
  CHECK(count_lines(report) <= 45);
  CHECK(has_text(report, "On n151, the fullest node"));
  CHECK(has_text(report, "at least 1.7 TiB over all nodes"));
  CHECK(has_text(report, "n21, n22, n23 and 17 more"));
  CHECK(has_text(render_text(record), "\nn77 "));
  CHECK(has_text(render_html(record), "<td>n77</td>"));
}

TEST_CASE("a long request is broken only where it can still be pasted") {
  Record record = RecordFixture("").add_program("a", 1_GiB).build_explained_record();
  const std::string nodes = "nodes=" + std::string(60, 'n');
  record.suggested_request = nodes + ",pvmem=4gb";
  CHECK(has_text(render_log(record, ""), "\n#PBS -l " + nodes + "\n#PBS -l pvmem=4gb\n"));
  record.suggested_request = nodes + nodes;
  check_log_layout(render_log(record, ""));
  CHECK(has_text(render_text(record), "#PBS -l " + nodes + nodes + "\n"));
}

TEST_CASE("the full forms have what a help desk would ask for") {
  const Record record = RecordFixture("pvmem=4gb")
                            .add_program("a", 3_GiB)
                            .set_exit_status(2)
                            .build_explained_record();
  for (const std::string& report : {render_text(record), render_html(record)}) {
    for (const char* part : {"Linux 5.14", "Torque", "address space 4.0 GiB", "pbsmem 1.0",
                             "64.0 GiB RAM", "exit 2", "failed_other"}) {
      CAPTURE(part);
      CHECK(has_text(report, part));
    }
  }
}

TEST_CASE("users' text stays text in every form") {
  const std::string hostile = "=<script>\x1b[2J\n\"a\",ö";
  const Record record = RecordFixture("nodes=2,pvmem=1gb")
                            .add_program(hostile, 1000_MiB)
                            .set_timeline([](double) { return 1_GiB; }, 1)
                            .set_field(&NodeReport::name, hostile)
                            .set_field(&Measurement::outlived_by, std::vector{hostile})
                            .set_field(&Record::job_id, hostile)
                            .set_field(&Record::job_name, hostile)
                            .set_output("<script>Out of memory!")
                            .build_explained_record();
  check_log_layout(render_log(record, hostile + std::string(300, 'x')));
  check_log_layout(render_text(record));
  CHECK_FALSE(has_text(render_html(record), "<script"));
  CHECK(split_string(render_csv(record), '\n').at(1) ==
        "3600.000,\"'=<script>?[2J?\"\"a\"\",ö\",1073741824,0,1283457024,1");
}

TEST_CASE("any record that can be read can be explained and rendered") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    RandomValueGenerator filler{std::mt19937_64(seed)};
    Record record;
    filler.fill_value(record);
    filler.fill_value(record.nodes.emplace_back());
    for (NodeReport& node : record.nodes) {
      if (seed % 4 != 0) node.breach.reset();
      if (seed % 4 != 1) node.measurement.oom_kill.reset();
      for (LogMatch& match : node.log_matches) {
        match.kind = kMessageKindNames.at(filler.generate_random_integer(kMessageKindNames.size()));
      }
    }
    check_log_layout(render_log(record, ""));
    explain_job(record);
    check_log_layout(render_log(record, ""));
    CHECK_FALSE(record.explanation.empty());
    CHECK(render_html(record).ends_with("</html>\n"));
  }
}

}  // namespace
}  // namespace pbsmem::test
