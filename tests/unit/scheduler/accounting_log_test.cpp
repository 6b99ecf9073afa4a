#include "scheduler/accounting_log.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "scheduler/array_range.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

/// A later attribute replaces an earlier one of the same name.
Record parse_end_record(std::string_view attributes, std::string_view job_id = "7.head") {
  return parse_accounting_record(
             fmt::format("01/07/2027 04:14:20;E;{};user=ann group=lab jobname=fit queue=batch "
                         "start=1799290000 exec_host=n1/0 end=1799293600 Exit_status=0 {}",
                         job_id, attributes))
      .value();
}

TEST_CASE("a Torque end record gives the run", "[accounting]") {
  const Record record = parse_end_record(
      "account=\"big; project\" Resource_List.nodes=2:ppn=2 Resource_List.mem=8gb "
      "exec_host=n2/1-2+n1/7+n1/6 resources_used.mem=2048kb resources_used.walltime=100:00:01\r");
  CHECK(record.run_id == "7.head+1799290000");
  CHECK(record.account == "big; project");
  CHECK(record.scheduler == Scheduler::torque);
  CHECK(record.request == Request{.mem = 8_GiB, .nodes = "2:ppn=2"});
  CHECK(record.cores == 4);
  CHECK(record.nodes.size() == 2);
  CHECK(record.peaks.rss == 2_MiB);
  CHECK(record.walltime == 100h + 1s);
}

TEST_CASE("a PBS Pro end record gives the run", "[accounting]") {
  const std::string vnodes = GENERATE("", "exec_vnode=(c1:ncpus=13)+(c2:ncpus=1) ");
  const Record record = parse_end_record(
      vnodes +
          "exec_host=c1/0*13+c2/0 Resource_List.select=1:ncpus=13:mem=3gb+1:mem=1gb "
          "run_count=2 Exit_status=-27",
      "7[389]");
  CHECK(record.run_id == "7[389]+2");
  CHECK(record.scheduler == Scheduler::openpbs);
  CHECK(record.request.mem == 4_GiB);
  CHECK(record.cores == 14);
  CHECK(record.verdict == Verdict::scheduler_killed);
}

TEST_CASE("repeated -L options add up", "[accounting]") {
  const Record record = parse_end_record(
      "Resource_Request_2.0=-L tasks=2:lprocs=1:usecores:memory=4GB -L tasks=1:memory=1GB "
      "session=1 resources_used.mem=1kb");
  CHECK(record.request.mem == 9_GiB);
  CHECK(record.peaks.rss == 1_KiB);
}

TEST_CASE("a used size of 0 is unmeasured", "[accounting]") {
  const auto [text, expected] = GENERATE(table<const char*, std::optional<Bytes>>(
      {{"0kb", {}}, {"0b", {}}, {"", {}}, {"n/a", {}}, {"30b", 30_B}, {"12.25M", 12544_KiB}}));
  CHECK(parse_end_record(fmt::format("resources_used.mem={}", text)).peaks.rss == expected);
}

TEST_CASE("walltime falls back to end - start", "[accounting]") {
  CHECK(parse_end_record("resources_used.walltime=42").walltime == 42s);
  CHECK(parse_end_record("").walltime == 1h);
  CHECK(parse_end_record("resources_used.walltime=-342359:-42:-21").walltime == 1h);
  CHECK_FALSE(parse_end_record("end=1799280000").walltime);
}

TEST_CASE("only records that end a run are returned", "[accounting]") {
  CHECK(parse_accounting_record("20150327:03/27/2015 10:00:00;R;7;start=5 end=9 Exit_status=-11"));
  CHECK_FALSE(parse_accounting_record("03/27/2015 10:00:00;R;7;"));
  CHECK_FALSE(parse_accounting_record("03/27/2015 10:00:00;S;7;start=5 exec_host=n/0"));
  CHECK_FALSE(parse_accounting_record("03/27/2015 10:00:00;E;7[].head;start=5 end=9"));
  CHECK_FALSE(parse_accounting_record("03/27/2015 10:00:00;E;7;start=0 end=9 Exit_status=271"));
  CHECK_THROWS_AS(parse_accounting_record("03/27/2015 10:00:00;E;7;start=5 exec_h"), Error);
  CHECK_THROWS_AS(parse_accounting_record(R"({"format":1})"), Error);
}

TEST_CASE("array indices are formatted as qsub's ranges", "[array_range]") {
  using RangeList = std::vector<std::string>;
  CHECK(format_array_ranges(Scheduler::torque, {3, 7, 8, 9}) == RangeList{"3,7-9"});
  CHECK(format_array_ranges(Scheduler::openpbs, {3, 7, 8, 9}) == RangeList{"3-4:2", "7-9"});
  CHECK(format_array_ranges(Scheduler::torque, {}).empty());
  CHECK(get_array_index("52[7].head") == 7);
  CHECK_FALSE(get_array_index("52[].head"));
  CHECK_FALSE(get_array_index("52"));
}

}  // namespace
}  // namespace pbsmem
