#include "support/diagnosis_cases.hpp"

namespace pbsmem::test {
namespace {

RecordFixture make_job_within_request(const char* request = "mem=4gb") {
  return RecordFixture(request).add_program("R", 3_GiB).enable_tracing();
}

TEST_CASE("each note appears when it should, and alone") {
  struct NoteCase {
    RecordFixture fixture;
    std::string code;  ///< empty: no note at all
    std::string expected_text;
  };
  const auto get_rising_size = [](double time) { return (3_GiB).scale_bytes(time); };
  const auto get_plateau_size = [](double time) {
    return (3_GiB).scale_bytes(std::min(1.0, 2 * time));
  };
  const std::vector<NoteCase> rows{
      {make_job_within_request()},
      {make_job_within_request().set_field(&Measurement::least_available, 200_MiB), "node_short",
       "within its share"},
      {make_job_within_request().set_field(&Measurement::least_available, 8_GiB)},
      {RecordFixture("mem=2gb")
           .enable_tracing()
           .add_program("R", 1_GiB, 0_B, 3)
           .set_field(&Measurement::least_available, 200_MiB)},
      {make_job_within_request().set_field(&Peaks::swap, 300_MiB), "swapped", "300 MiB"},
      {make_job_within_request().set_field(&Peaks::swap, 2_MiB)},
      {make_job_within_request().set_timeline(get_rising_size), "growing", "GiB an hour"},
      {make_job_within_request().set_timeline(
           [&](double time) { return time == 0.5 ? 3_GiB : get_rising_size(time); }),
       "growing", "GiB an hour"},
      {make_job_within_request().set_timeline(get_plateau_size)},
      {make_job_within_request().set_field(&Measurement::outlived_by,
                                           std::vector<std::string>{"redis", "Xvfb"}),
       "outlived", "Xvfb and redis"},
      {make_job_within_request("pvmem=3300mb"), "near_limit", "R came close to pvmem=3300mb"},
      {RecordFixture("pvmem=4gb").enable_tracing().add_program("java", 700_MiB, 4080_MiB)},
      {RecordFixture("pvmem=4gb").add_program("R", 3_GiB), "untraced", "could not be seen"},
      {make_job_within_request().set_field(&Measurement::gaps,
                                           std::vector<SamplingGap>{{1s, 2s}, {60s, 95s}}),
       "gap", "from 00:01:00 to 00:01:35, nor in 1 shorter gap"},
      {make_job_within_request().set_field(&Peaks::at_least, true), "lower_bound", "may be higher"},
      {make_job_within_request().set_field(&Record::exit_status, std::nullopt), "no_epilogue",
       "never ran"},
      {make_job_within_request().set_field(&Record::scheduler_mem, 0_B), "qstat_differs",
       "only now and then"},
      {make_job_within_request()
           .set_field(&Record::scheduler_mem, 15_GiB)
           .set_field(&Peaks::summed_rss, 15_GiB),
       "qstat_differs", "once for each process"},
      {make_job_within_request().set_field(&Record::scheduler_mem, 2900_MiB)},
      {make_job_within_request("pvmem=5gb,vmem=4gb"), "other_limit", "the smaller one from vmem"},
      {make_job_within_request("pvmem=4gb,pmem=5gb"), "other_limit", "pmem is more than pvmem=4gb"},
      {make_job_within_request("pvmem=4gb").set_field(&Measurement::limits, ProcessLimits{}),
       "other_limit", "not applied"},
      {make_job_within_request("nodes=2,mem=8gb").set_field(&Peaks::summed_rss, 9_GiB), "counted",
       "18.0 GiB"},
      {make_job_within_request("nodes=3,pmem=4gb").select_node(1).drop_node_report(),
       "unheard_node", "from n2"},
      {make_job_within_request("nodes=3,pmem=4gb")
           .select_node(2)
           .set_field(&Measurement::peaks, Peaks{}),
       "unseen_node", "mpirun -x PBS_JOBID"},
      {make_job_within_request("nodes=3,pmem=4gb").select_node(2).add_program("R", 1_GiB),
       "imbalance", "n3 only 1.0 GiB"},
      {make_job_within_request("nodes=3,pmem=4gb").select_node(2).add_program("R", 2800_MiB)},
  };
  for (const auto& [fixture, code, expected_text] : rows) {
    const Record record = fixture.build_explained_record();
    CAPTURE(code, expected_text, join_sentences(record));
    CHECK(record.notes.size() == (code.empty() ? 0 : 1));
    for (const Note& note : record.notes)
      CHECK((note.code == code && has_text(note.text, expected_text)));
  }
}

TEST_CASE("explaining keeps the caller's notes, and explaining again changes nothing") {
  const std::vector<Note> given{{"setting", "PBSMEM_REPORT_TO was not understood."}};
  const Record once = make_job_within_request()
                          .set_field(&Peaks::swap, 1_GiB)
                          .set_field(&Record::notes, given)
                          .build_explained_record();
  REQUIRE(once.notes.size() == 2);
  CHECK(once.notes[0] == given[0]);
  Record twice = once;
  explain_job(twice);
  CHECK(twice == once);
}

TEST_CASE("the job's figures are sums, maxima or minima of its nodes'") {
  RecordFixture fixture("nodes=2,pvmem=8gb");
  fixture.add_program("a", 1_GiB, 2_GiB, 2).set_field(&Peaks::rss_upper, 3_GiB);
  fixture.select_node(1)
      .add_program("a", 3_GiB)
      .set_field(&Peaks::rss_at, 7s)
      .set_field(&Measurement::limits, ProcessLimits{4_GiB});
  const Record record = fixture.build_explained_record();
  CHECK(record.peaks.rss == 5_GiB);
  CHECK(record.peaks.rss_at == 7s);
  CHECK(record.peaks.process_vmem == 3_GiB);
  CHECK(record.peaks.summed_vmem == 7_GiB);
  CHECK(record.limits.address_space == 4_GiB);
  CHECK_FALSE(record.peaks.rss_upper);
  CHECK_FALSE(record.peaks.at_least);
  CHECK(fixture.set_field(&Peaks::rss_upper, 4_GiB).build_explained_record().peaks.rss_upper ==
        7_GiB);

  const Record partial = fixture.drop_node_report().build_explained_record();
  CHECK(partial.peaks.rss == 2_GiB);
  CHECK(partial.peaks.at_least);
  CHECK_FALSE(partial.peaks.rss_upper);
  CHECK(fixture.set_field(&NodeReport::reported, true).build_explained_record().peaks.at_least);
  CHECK(RecordFixture("").build_explained_record().peaks == Peaks{});
}

}  // namespace
}  // namespace pbsmem::test
