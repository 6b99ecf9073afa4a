#include <csignal>

#include "diagnosis/job_outcome.hpp"
#include "render/render.hpp"
#include "support/diagnosis_cases.hpp"

namespace pbsmem::test {
namespace {

/// Refused 1000 MiB on top of 110 MiB under a limit of 1 GiB, a second before it exited with 1.
AllocationFailure make_failure(const auto& modify) {
  AllocationFailure failure{.at = 3599s,
                            .last_at = 3599s,
                            .command = "python3 fit.py 1000",
                            .program = "python3",
                            .count = 2,
                            .size = 1000_MiB,
                            .vmem = 110_MiB,
                            .data = 105_MiB,
                            .rss = 100_MiB,
                            .threads = 1,
                            .address_space_limit = 1_GiB,
                            .end = 3600s,
                            .exit_status = 1};
  modify(failure);
  return failure;
}

RecordFixture make_job_with_refusal(const auto& modify, const char* request = "pvmem=1gb") {
  return RecordFixture(request)
      .add_program("python3", 700_MiB)
      .enable_tracing({make_failure(modify)})
      .set_exit_status(1);
}

TEST_CASE("an unrelated uncaught error shows that a refusal was handled") {
  using enum Verdict;
  const auto [output, expected_verdict] = GENERATE(table<std::string, Verdict>({
      {"  File a\nFileNotFoundError: [Errno 2] 'no'", failed_other},
      {"  File a\nMemoryError\nretrying\n  File a\nKeyError: 1", failed_other},
      {"Error: cannot allocate vector of size 1 Gb\nError: no sample\nExecution halted",
       failed_other},
      {"Exception in thread \"main\" java.io.FileNotFoundException: no", failed_other},
      {"  File a\nMemoryError\n\nDuring handling of the above exception, another\n\nTraceback\n"
       "  File a\n    allocate()\nValueError: step 2",
       limit_hit},
      {"KeyError: 1\n  File a\nMemoryError", limit_hit},
      {"ValueError: no workspace", limit_hit},
      {"petsc4py.PETSc.Error: error code 55", limit_hit},
      {"Error in value[[3L]](cond) : step 2\nExecution halted", limit_hit},
      {"Error in fit() :\n  no room in memory\nExecution halted", limit_hit},
      {"Error: a warning that R survived", limit_hit},
  }));
  auto job = make_job_with_refusal([](auto&) {}).set_output("1\n2\n3\n" + output + "\n");
  check_cases({{output, job, expected_verdict, expected_verdict == limit_hit ? "pvmem=2gb" : ""}});
  job.modify_nodes([](NodeReport& node) { node.measurement.programs.front().failed = 2; });
  check_cases({{"a second interpreter failed", job, limit_hit, "pvmem=2gb"}});
}

TEST_CASE("a refusal is the certain cause only if more than its timing shows it") {
  struct EvidenceCase {
    std::string output;
    Bytes rss_growth;
    std::string expected_start;
    Bytes vmem = 110_MiB;
    std::optional<int> signal;
    int threads = 1;
    std::int64_t failed_count = 1;
  };
  const std::string certain = "Out of memory: solver";
  const std::string probable = "Probably out of memory: solver";
  const std::string other = "The job failed";
  const std::string file_error = "solver: mesh.dat: No such file or directory\n";
  for (const EvidenceCase& test : std::vector<EvidenceCase>{
           {"", 0_B, probable},
           {"solver: bad mesh\n", 1_MiB, probable},
           {"solver: Cannot allocate memory\n", 0_B, certain},
           {"[0]PETSC ERROR: Out of memory. Allocated: 0\n", 0_B, certain},
           {.expected_start = certain, .vmem = 1000_MiB},
           {"", 50_MiB, other},
           {"", 10_MiB, probable},
           {"warning: malloc failed\n", 0_B, probable},
           {"Error : cannot allocate vector of size 1 Gb\n", 0_B, probable},
           {"  File a\nRuntimeError: you tried to allocate 9 bytes\n", 50_MiB, certain},
           {"malloc failed\n", 50_MiB, probable},
           {"memory allocation of 9 bytes failed\n", 50_MiB, certain},
           {.rss_growth = 50_MiB, .expected_start = probable, .signal = SIGSEGV},
           {.rss_growth = 50_MiB, .expected_start = probable, .threads = 8},
           {file_error, 0_B, other},
           {"open: Permission denied\r\n\n", 0_B, other},
           {file_error + "reading the mesh\n", 0_B, probable},
           {"solver: out of memory\n" + file_error, 0_B, probable},
           {"job.SC: line 2: out: No such file or directory\n", 0_B, probable},
           {.output = file_error, .expected_start = probable, .failed_count = 2},
       }) {
    const Record record = make_job_with_refusal([&test](AllocationFailure& failure) {
                            failure.program = "solver";
                            failure.rss_growth = test.rss_growth;
                            failure.vmem = test.vmem;
                            failure.signal = test.signal;
                            failure.threads = test.threads;
                          })
                              .set_output("1\n2\n" + test.output)
                              .modify_nodes([&test](NodeReport& node) {
                                node.measurement.programs.front().failed = test.failed_count;
                              })
                              .build_explained_record();
    CAPTURE(test.output, test.rss_growth.count(), join_sentences(record));
    CHECK(record.explanation.front().starts_with(test.expected_start));
    CHECK(record.suggested_request.has_value() == (test.expected_start != other));
    CHECK(has_text(join_sentences(record), "does not confirm") ==
          (test.expected_start == probable));
  }
}

TEST_CASE("a GPU's memory is the cause unless the process was refused address space") {
  using enum Verdict;
  const std::string message =
      GENERATE("RuntimeError: CUDA error: out of memory",
               "cupy.cuda.memory.OutOfMemoryError: Out of memory allocating 1,073,741,824 bytes");
  const auto make_job = [&message](Seconds at, bool is_probe) {
    return make_job_with_refusal([=](AllocationFailure& failure) {
             failure.at = failure.last_at = at;
             failure.is_reservation = true;
             failure.is_probe = is_probe;
             failure.rss_growth = 200_MiB;
           })
        .set_output(message);
  };
  check_cases({
      {"a refused reservation",
       make_job(3590s, false),
       limit_hit,
       "pvmem=4gb",
       {"in place of pvmem"}},
      {"a refusal long before", make_job(5s, false), failed_other, "", {"GPU's own memory"}},
      {"a malloc arena", make_job(3599s, true), failed_other, "", {"GPU's own memory"}},
      {"not traced",
       RecordFixture("pvmem=1gb")
           .add_program("python3", 990_MiB)
           .set_output(message)
           .set_exit_status(1),
       failed_other,
       "",
       {"Probably stopped", "could not be seen"}},
  });
}

TEST_CASE("output cannot change the verdict of a traced job in which nothing failed") {
  const auto can_change = [](const char* program, const auto& modify, int exit_status = 0) {
    return can_output_change_verdict(
        RecordFixture("pvmem=1gb")
            .add_program(program, 10_MiB)
            .enable_tracing()
            .set_exit_status(exit_status)
            .modify_nodes([&](NodeReport& node) { modify(node.measurement); })
            .build_explained_record());
  };
  const auto keep_measurement = [](Measurement&) {};
  const auto fail_with_signal = [](int signal) {
    return [signal](Measurement& measured) {
      measured.programs.front().failed = 1;
      measured.programs.front().signal = signal;
    };
  };
  CHECK_FALSE(can_change("solver", keep_measurement));
  CHECK_FALSE(can_change("yes", fail_with_signal(SIGPIPE)));
  CHECK(can_change("solver", fail_with_signal(SIGABRT)));
  CHECK(can_change("solver", keep_measurement, 1));
  CHECK(can_change("R", keep_measurement));
  CHECK(can_change("java", keep_measurement));
  CHECK(can_change("solver", [](Measurement& measured) { measured.allocation_failures.reset(); }));
  CHECK(can_change("solver", [](Measurement& measured) { measured.trace_incomplete = true; }));
  CHECK(can_change("solver",
                   [](Measurement& measured) { measured.allocation_failures->emplace_back(); }));
}

TEST_CASE("without tracing, pbsdsh's message shows that a task failed") {
  const auto make_job = [](const std::string& status) {
    return RecordFixture("pvmem=300mb")
        .add_program("solver", 290_MiB, 297_MiB)
        .set_output("mmap: Cannot allocate memory\npbsdsh(): task 0 exit status " + status);
  };
  check_cases({{"status 1", make_job("1"), Verdict::limit_hit, "pvmem=600mb"},
               {"status 0", make_job("0"), Verdict::fit, ""}});
}

TEST_CASE("with tracing, the verdict follows what the refused process did") {
  using enum Verdict;
  const auto make_probe = [](AllocationFailure& failure) { failure.is_probe = true; };
  const auto make_worker = [](AllocationFailure& failure) {
    failure.is_worker = true;
    failure.exit_status = 0;
  };
  check_cases({
      {"it failed",
       make_job_with_refusal([](auto&) {}),
       limit_hit,
       "pvmem=2gb",
       {"It had 110 MiB mapped and was refused 1000 MiB more.",
        "at 00:59:59: python3 fit.py 1000"}},
      {"it continued",
       make_job_with_refusal([](auto& failure) { failure.exit_status = 0; }, "pvmem=1gb,mem=40gb")
           .set_exit_status(0),
       fit,
       "",
       {"did not get 1000 MiB under pvmem=1gb", "To allow that"}},
      {"it failed much later",
       make_job_with_refusal([](auto& failure) { failure.at = failure.last_at = 5s; }),
       failed_other,
       "",
       {"cannot be ruled out"}},
      {"its reader closed the pipe",
       make_job_with_refusal([](auto& failure) {
         failure.exit_status.reset();
         failure.signal = SIGPIPE;
       }).set_exit_status(0),
       fit,
       "",
       {"went on"}},
      {"no machine has the size",
       make_job_with_refusal([](auto& failure) { failure.size = 450_TiB; }),
       limit_hit,
       "",
       {"No machine has that"}},
      {"it probed",
       make_job_with_refusal(make_probe),
       failed_other,
       "",
       {"Nothing points to memory"}},
      {"its probing found no size",
       make_job_with_refusal(make_probe).set_output("sort: memory exhausted"), limit_hit,
       "pvmem=2gb"},
      {"a worker passed its error on",
       make_job_with_refusal(make_worker)
           .set_output("encountered errors in user code")
           .set_exit_status(0),
       limit_hit, "pvmem=2gb"},
      {"it retried until the walltime",
       make_job_with_refusal([](auto& failure) {
         failure.at = 5s;
         failure.count = 1'000'000;
         failure.end = std::nullopt;
         failure.exit_status.reset();
         failure.threads = 9;
       }).set_exit_status(-11),
       limit_hit,
       "pvmem=2gb",
       {"stalled", "9 threads"}},
      {"a large heap left no room for a reservation",
       make_job_with_refusal(
           [](auto& failure) {
             failure.is_reservation = true;
             failure.vmem = 32500_MiB + 300_MiB;
             failure.address_space_limit = 33_GiB;
           },
           "pvmem=33gb"),
       limit_hit,
       "pvmem=40gb",
       {"only reserved"}},
      {"it reserves more than any limit",
       make_job_with_refusal([](auto& failure) {
         failure.is_reservation = true;
         failure.size = 600_GiB;
       }),
       limit_hit,
       "",
       {"more than a limit can allow"}},
      {"no limit explains it",
       make_job_with_refusal([](auto& failure) { failure.size = 4_KiB; }),
       failed_other,
       "",
       {"max_map_count"}},
      {"a message alone",
       RecordFixture("pvmem=1gb")
           .add_program("R", 1000_MiB)
           .enable_tracing()
           .set_output("Out of memory!")
           .set_exit_status(1),
       failed_other,
       "",
       {"refused no allocation"}},
      {"a message, where events were lost",
       RecordFixture("pvmem=1gb")
           .add_program("R", 1000_MiB)
           .enable_tracing()
           .set_field(&Measurement::trace_incomplete, true)
           .set_output("Out of memory!")
           .set_exit_status(1),
       limit_hit, "pvmem=2gb"},
      {"a thread that no refusal explains",
       RecordFixture("pvmem=1gb")
           .add_program("R", 10_MiB)
           .enable_tracing()
           .set_output("Thread creation failed")
           .set_exit_status(1),
       failed_other,
       "",
       {"ulimit -u"}},
  });
}

TEST_CASE("the failed step names the limit that no request sets") {
  using enum Verdict;
  const auto make_job = [](JobStep step) {
    step.end = 1h;
    return RecordFixture("pvmem=8gb")
        .add_program(step.program, 1_GiB)
        .enable_tracing()
        .set_field(&Measurement::steps, std::vector{step})
        .set_exit_status(step.signal ? 128 + *step.signal : 1);
  };
  check_cases({
      {"the stack",
       make_job({.command = "xtb a", .program = "xtb", .signal = SIGSEGV, .stack_overflow = true}),
       failed_other,
       "",
       {"ulimit -s", "xtb a"}},
      {"a stack that grew to the address space limit",
       make_job({.program = "xtb", .peak_vmem = 8_GiB, .signal = SIGSEGV, .stack_overflow = true})
           .add_program("xtb", 8_GiB),
       limit_hit, "pvmem=16gb"},
      {"a write to /dev/shm",
       make_job({.program = "cp", .exit_status = 1})
           .set_output("cp: error writing '/dev/shm/a': No space left on device"),
       failed_other,
       "",
       {"/dev/shm, which holds shared memory, was full"}},
      {"a write to a disk",
       make_job({.program = "cp", .exit_status = 1})
           .set_output("cp: error writing 'a': No space left on device"),
       failed_other,
       "",
       {"Nothing points to memory"}},
      {"/dev/shm",
       make_job({.program = "a", .signal = SIGBUS, .shm_full = true}),
       failed_other,
       "",
       {"/dev/shm, which holds shared memory, was full"}},
      {"Java's heap",
       make_job({.command = "java -Xmx1G A", .program = "java", .exit_status = 1})
           .set_output("OutOfMemoryError: Java heap space"),
       failed_other,
       "",
       {"heap, -Xmx1g"}},
  });
}

TEST_CASE("pbsmem run compares an unlimited run with its request, and names an enclosing job") {
  using enum Verdict;
  const auto make_unlimited_run = [](const char* request) {
    return RecordFixture(request)
        .add_program("R", 2_GiB)
        .set_field(&Measurement::limits, ProcessLimits{})
        .set_field(&Record::standalone, true)
        .set_field(&Record::no_limit, true)
        .set_field(&Record::walltime, 5s);
  };
  check_cases({
      {"too small",
       make_unlimited_run("pvmem=1gb"),
       used_too_much,
       "pvmem=2500mb",
       {"pvmem=1gb would refuse it"}},
      {"enough", make_unlimited_run("pvmem=3gb"), fit, "", {"would fit"}},
      {"too large", make_unlimited_run("pvmem=30gb"), asked_too_much, "pvmem=2500mb"},
      {"inside a job",
       RecordFixture("")
           .add_program("R", 1000_MiB)
           .set_field(&Measurement::limits, ProcessLimits{1_GiB})
           .set_field(&Record::enclosing_job_id, "7.head")
           .set_output("Out of memory!")
           .set_exit_status(1),
       limit_hit,
       "",
       {"enclosing job, 7.head"}},
  });
}

TEST_CASE("arguments are in the job's own report, and can be removed") {
  const Record record =
      make_job_with_refusal([](auto&) {})
          .set_timeline([](double) { return 700_MiB; })
          .set_field(&Measurement::steps,
                     std::vector<JobStep>{{"python3 fit.py 1000 <b>", "python3", 3000s, 3600s}})
          .build_explained_record();
  CHECK(has_text(render_log(record, ""), "00:50:00   00:10:00"));
  CHECK(has_text(render_html(record), "Refused, 1000 MiB at 00:59:59"));
  CHECK_FALSE(has_text(render_html(record), "<b>"));
  const Record redacted = remove_arguments(record);
  CHECK_FALSE(has_text(render_html(redacted), "fit.py"));
  const auto quoting =
      RecordFixture("").set_output("fit.py: Out of memory!").build_explained_record();
  CHECK_FALSE(has_text(render_log(remove_arguments(quoting), ""), "fit.py"));
  CHECK(redacted.explanation.size() == record.explanation.size());
}

}  // namespace
}  // namespace pbsmem::test
