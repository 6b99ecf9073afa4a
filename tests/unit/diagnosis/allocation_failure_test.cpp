#include <csignal>

#include "support/diagnosis_cases.hpp"

namespace pbsmem::test {
namespace {

using enum Verdict;

std::string format_r_error(const std::string& size) {
  return "Error: cannot allocate vector of size " + size;
}

const std::string kBadAlloc = "terminate called after throwing an instance of 'std::bad_alloc'";

TEST_CASE("a refusal names the limit and the directive that set it") {
  check_cases({
      {"pvmem",
       RecordFixture("pvmem=3gb")
           .add_program("R", 2662_MiB, 2867_MiB)
           .set_output(format_r_error("304.6 Mb"))
           .set_exit_status(1),
       limit_hit,
       "pvmem=6gb",
       {"Out of memory: R reached the per-process limit, pvmem=3gb.",
        "It had 2.8 GiB mapped and was refused 305 MiB more."}},
      {"a later command made the status 0",
       RecordFixture("pvmem=1gb")
           .add_program("R", 800_MiB)
           .set_field(&Measurement::process_events, false)
           .set_output(format_r_error("400.0 Mb") + "\nExecution halted"),
       limit_hit, "pvmem=2gb"},
      {"no process failed with the message",
       RecordFixture("pvmem=1gb").add_program("R", 800_MiB).set_output(format_r_error("400.0 Mb")),
       fit,
       "",
       {"What was seen fitted", "could not be seen"}},
      {"the job failed with a later error",
       RecordFixture("pvmem=1gb")
           .add_program("R", 800_MiB)
           .set_output("std::bad_alloc\nError: no file")
           .set_exit_status(1),
       failed_other,
       "",
       {"cannot be ruled out"}},
      {"the size comes on top",
       RecordFixture("pvmem=1gb")
           .add_program("R", 800_MiB)
           .set_output(format_r_error("4.0 Gb"))
           .set_exit_status(1),
       limit_hit, "pvmem=6gb"},
      {"a queue's vmem, with the user raising mem",
       RecordFixture("nodes=2,mem=40gb,vmem=2gb")
           .add_program("R", 1900_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit,
       "vmem=40gb",
       {"set by vmem=2gb"}},
      {"pmem",
       RecordFixture("pmem=1gb")
           .add_program("R", 900_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit,
       "pmem=2gb",
       {"limit, pmem=1gb", "a data segment of 900 MiB"}},
      {"mem on one node",
       RecordFixture("mem=1gb")
           .add_program("R", 900_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit,
       "mem=2gb",
       {"set by mem=1gb"}},
      {"two limits rise together",
       RecordFixture("pvmem=1gb,pmem=1gb")
           .add_program("R", 900_MiB, 1000_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit, "pmem=2gb,pvmem=2gb"},
      {"Torque raised pvmem to mem",
       RecordFixture("pvmem=1gb,mem=3gb")
           .add_program("R", 2800_MiB, 3000_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit,
       "mem=6gb,pvmem=6gb",
       {"set by mem=3gb", "contradicts itself"}},
      {"the script's own ulimit",
       RecordFixture("")
           .add_program("R", 900_MiB)
           .set_field(&Measurement::limits, ProcessLimits{1_GiB})
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit,
       "",
       {"1.0 GiB (ulimit -v)", "request did not set"}},
      {"the rank that hit it, on a sister",
       RecordFixture("nodes=3:ppn=4,pvmem=2gb")
           .add_program("sim", 300_MiB, 0_B, 4)
           .select_node(2)
           .add_program("sim", 1900_MiB)
           .set_output("Error allocating 400000000 bytes")
           .set_exit_status(1),
       limit_hit,
       "pvmem=4gb",
       {"sim on n3 reached"}},
      {"OpenPBS",
       RecordFixture("select=1:ncpus=2:mem=1gb,pvmem=1gb", Scheduler::openpbs)
           .add_program("R", 900_MiB)
           .set_output(format_r_error("400.0 Mb"))
           .set_exit_status(1),
       limit_hit, "select=1:ncpus=2:mem=1800mb,pvmem=2gb"},
  });
}

TEST_CASE("a message is weighed against the limits in force") {
  check_cases({
      {"far from the limit",
       RecordFixture("pvmem=16gb").add_program("R", 200_MiB).set_output(format_r_error("304.6 Mb")),
       fit,
       "",
       {"has a message about memory"}},
      {"far from the limit, and failed",
       RecordFixture("pvmem=16gb")
           .add_program("R", 200_MiB)
           .set_output(format_r_error("304.6 Mb"))
           .set_exit_status(1),
       failed_other,
       "",
       {"cannot be ruled out"}},
      {"no limit",
       RecordFixture("").add_program("a", 1_GiB).set_output(kBadAlloc).set_exit_status(134),
       failed_other,
       "",
       {"no per-process limit"}},
      {"no size, and failed",
       RecordFixture("pvmem=2gb")
           .add_program("a", 100_MiB)
           .set_output(kBadAlloc)
           .set_exit_status(134),
       limit_hit, "pvmem=4gb"},
      {"no size, and near",
       RecordFixture("pvmem=2gb")
           .add_program("a", 1900_MiB)
           .set_output("MemoryError")
           .set_exit_status(1),
       limit_hit, "pvmem=4gb"},
      {"words that any program can print",
       RecordFixture("pvmem=1gb")
           .add_program("sh", 2_MiB)
           .set_output("MemoryError")
           .set_exit_status(1),
       failed_other,
       "pvmem=2gb",
       {"cannot be ruled out"}},
      {"an exception that the program raised itself",
       RecordFixture("pvmem=1gb")
           .add_program("python3", 9_MiB)
           .set_output("  raise e\nMemoryError: batch too large")
           .set_exit_status(1),
       failed_other, "pvmem=2gb"},
      {"a refusal that was handled before another error",
       RecordFixture("pvmem=400mb")
           .add_program("R", 90_MiB)
           .set_output(format_r_error("762.9 Mb") + "\nError: bad column")
           .set_exit_status(1),
       failed_other,
       "pvmem=1gb",
       {"refusal of 763 MiB"}},
      {"no size, caught",
       RecordFixture("pvmem=2gb").add_program("a", 100_MiB).set_output("MemoryError"), fit},
      {"no size, caught, and then out of time",
       RecordFixture("pvmem=2gb")
           .add_program("a", 100_MiB)
           .set_output("Cannot allocate memory")
           .set_exit_status(-11),
       failed_other,
       "",
       {"ran out of time"}},
      {"a GPU's refusal, caught, and then qdel",
       RecordFixture("mem=8gb")
           .add_program("python", 1_GiB)
           .set_output("CUDA out of memory.")
           .set_exit_status(271),
       failed_other},
      {"a rank's last words, and the others hung",
       RecordFixture("pvmem=2gb")
           .add_program("a", 100_MiB)
           .set_output(kBadAlloc)
           .set_exit_status(-11),
       limit_hit, "pvmem=4gb"},
      {"common words, failed, and near",
       RecordFixture("pvmem=1gb")
           .add_program("awk", 1000_MiB)
           .set_output("awk: out of memory")
           .set_exit_status(2),
       limit_hit,
       "pvmem=2gb",
       {"Out of memory: awk"}},
      {"common words, and failed",
       RecordFixture("pvmem=1gb")
           .add_program("zstd", 4_MiB)
           .set_output("zstd: not enough memory")
           .set_exit_status(11),
       failed_other,
       "pvmem=2gb",
       {"cannot be ruled out", "pvmem=1gb may have refused"}},
      {"common words alone",
       RecordFixture("pvmem=16gb").add_program("a", 4_MiB).set_output("cache: out of memory"),
       fit,
       "",
       {"has a message about memory"}},
      {"its last words, though no process is known to have failed",
       RecordFixture("pvmem=2gb")
           .add_program("bash", 4_MiB)
           .set_field(&Measurement::process_events, false)
           .set_output(kBadAlloc),
       limit_hit,
       "pvmem=4gb",
       {"a process reached"}},
      {"growth after the last sample",
       RecordFixture("pvmem=512mb")
           .add_program("R", 330_MiB)
           .set_field(&Measurement::process_events, false)
           .set_output(format_r_error("7.6 Mb"))
           .set_exit_status(1),
       limit_hit, "pvmem=1gb"},
      {"a noexec mount",
       RecordFixture("pvmem=16gb")
           .add_program("a", 9_MiB)
           .set_output("failed to map segment from shared object")
           .set_exit_status(127),
       failed_other},
      {"no room for a library",
       RecordFixture("pvmem=64mb")
           .add_program("R", 9_MiB)
           .set_output("failed to map segment from shared object")
           .set_exit_status(127),
       limit_hit, "pvmem=150mb"},
      {"threads",
       RecordFixture("pmem=100mb")
           .add_program("a", 27_MiB)
           .set_output("Thread creation failed")
           .set_exit_status(1),
       limit_hit,
       "pmem=200mb",
       {"thread's stack"}},
      {"mclapply near the limit",
       RecordFixture("pvmem=1gb")
           .add_program("R", 900_MiB)
           .set_output("encountered errors in user code"),
       limit_hit,
       "pvmem=2gb",
       {"Probably", "mclapply"}},
      {"mclapply far from the limit",
       RecordFixture("pvmem=8gb")
           .add_program("R", 100_MiB)
           .set_output("encountered errors in user code"),
       failed_other,
       "pvmem=16gb",
       {"workers failed", "cannot be ruled out", "mclapply hides why"}},
  });
}

TEST_CASE("a job that dies without a word") {
  check_cases({
      {"a crash at the limit",
       RecordFixture("pvmem=1gb").add_program("a", 1000_MiB).set_exit_status(139),
       limit_hit,
       "pvmem=2gb",
       {"Probably", "left no message"}},
      {"a failure at the limit",
       RecordFixture("pvmem=1gb").add_program("a", 1000_MiB).set_exit_status(1),
       failed_other,
       "pvmem=2gb",
       {"cannot be ruled out"}},
      {"a JVM always sits at the limit",
       RecordFixture("pvmem=4gb").add_program("java", 700_MiB, 4080_MiB).set_exit_status(1),
       failed_other,
       "",
       {"could not be seen"}},
      {"a JVM that crashed in a small limit",
       RecordFixture("pvmem=500mb").add_program("java", 10_MiB, 300_MiB).set_exit_status(139),
       limit_hit, "pvmem=4gb"},
      {"a few megabytes from a small limit",
       RecordFixture("mem=20mb").add_program("R", 8_MiB).set_exit_status(1),
       failed_other,
       "mem=300mb",
       {"cannot be ruled out"}},
      {"a size without a unit",
       RecordFixture("pvmem=1000")
           .set_field(&Measurement::limits, ProcessLimits{})
           .set_exit_status(267),
       limit_hit,
       "pvmem=300mb",
       {"pvmem=1000b", "without a unit"}},
  });
}

TEST_CASE("what no request would cure is named as that") {
  check_cases({
      {"an absurd size",
       RecordFixture("pvmem=4gb")
           .add_program("R", 60_MiB)
           .set_output(format_r_error("7450.6 Gb"))
           .set_exit_status(1),
       limit_hit,
       "",
       {"check the dimensions"}},
      {"the node's own memory",
       RecordFixture("")
           .add_program("R", 60_MiB)
           .set_output(format_r_error("74.5 Gb"))
           .set_exit_status(1),
       limit_hit,
       "",
       {"74.5 GiB", "n1 has only 64.0 GiB", "too small"}},
      {"past the limit and the node",
       RecordFixture("pvmem=4gb")
           .add_program("R", 60_MiB)
           .set_output(format_r_error("74.5 Gb"))
           .set_exit_status(1),
       limit_hit,
       "",
       {"pvmem=4gb", "too small"}},
      {"-Xmx",
       RecordFixture("pvmem=16gb")
           .add_program("java", 300_MiB, 15_GiB)
           .set_output("OutOfMemoryError: Java heap space")
           .set_exit_status(1),
       failed_other,
       "",
       {"Raise -Xmx"}},
      {"a heap that the limit sized",
       RecordFixture("pvmem=4gb")
           .add_program("java", 2_GiB, 4_GiB)
           .set_output("OutOfMemoryError: Java heap space")
           .set_exit_status(1),
       failed_other, "pvmem=8gb"},
      {"MATLAB",
       RecordFixture("mem=8gb")
           .add_program("MATLAB", 1_GiB)
           .set_output("(74.5GB) array exceeds maximum array size preference")
           .set_exit_status(1),
       failed_other,
       "",
       {"its own size limit"}},
      {"a GPU",
       RecordFixture("mem=8gb")
           .add_program("python", 1_GiB)
           .set_output("CUDA out of memory.")
           .set_exit_status(1),
       failed_other,
       "",
       {"GPU"}},
      {"reserved is not used",
       RecordFixture("pvmem=1gb,pmem=500mb")
           .add_program("java", 20_MiB, 400_MiB)
           .set_output("Could not allocate compressed class space: 1073741824 bytes")
           .set_exit_status(1),
       limit_hit,
       "pvmem=4gb",
       {"even if it is never used"}},
  });
}

}  // namespace
}  // namespace pbsmem::test
