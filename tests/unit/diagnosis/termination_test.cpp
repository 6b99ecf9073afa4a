#include <csignal>

#include "support/diagnosis_cases.hpp"

namespace pbsmem::test {
namespace {

using enum Verdict;

RecordFixture make_job_with_breach(const std::string& request, Bytes used, bool killed = true) {
  RecordFixture fixture(request);
  const Bytes allowance = 2_GiB * fixture.get_record().nodes[0].cores.value_or(1);
  return fixture.add_program("R", used)
      .set_field(&MachineInfo::ram_per_core, 2_GiB)
      .set_field(&NodeReport::breach,
                 PolicyBreach{.killed = killed, .used = used, .allowance = allowance})
      .set_exit_status(killed ? 271 : 0);
}

TEST_CASE("the policy's verdict has the use, the allowance and the cores to ask for") {
  const PolicyBreach by_request{
      .killed = true, .used = 3_GiB, .allowance = 2_GiB, .by_request = true};
  check_cases({
      {"a kill",
       make_job_with_breach("", 3_GiB),
       policy_killed,
       "nodes=1:ppn=2",
       {"held 3.0 GiB on n1", "allowed 2.0 GiB", "1 core at 2.0 GiB"}},
      {"a warning", make_job_with_breach("nodes=1:ppn=2", 7_GiB, false), used_too_much,
       "nodes=1:ppn=5"},
      {"hosts, properties and GPUs stay",
       make_job_with_breach("nodes=n1:fast:gpus=1:exclusive_process+n2:ppn=1#excl", 3_GiB),
       policy_killed, "nodes=n1:ppn=2:fast:gpus=1:exclusive_process+n2:ppn=2#excl"},
      {"procs", make_job_with_breach("procs=2", 5_GiB), policy_killed, "procs=3"},
      {"ncpus", make_job_with_breach("nodes=1,ncpus=2", 5_GiB), policy_killed,
       "nodes=1:ppn=3,ncpus=3"},
      {"-L",
       make_job_with_breach("tasks=1:lprocs=1:memory=2gb", 3_GiB),
       policy_killed,
       "",
       {"use lprocs=2:memory=4gb"}},
      {"the whole node just holds it", make_job_with_breach("", 31_GiB), policy_killed,
       "nodes=1:ppn=16"},
      {"no node holds it",
       make_job_with_breach("", 33_GiB),
       policy_killed,
       "",
       {"This kind of node is too small", "allows 32.0 GiB"}},
      {"by request",
       make_job_with_breach("nodes=1:ppn=2,pmem=1gb", 1500_MiB)
           .add_program("R", 768_MiB, 0_B, 4)
           .set_field(&NodeReport::breach, by_request),
       policy_killed,
       "pmem=2gb",
       {"its pmem request"}},
  });
}

TEST_CASE("a breach is explained in one line before the job has ended") {
  Record record = make_job_with_breach("", 3_GiB).get_record();
  record.exit_status.reset();
  record.nodes[0].measurement = {};
  CHECK(explain_breach(record) ==
        "Killed by the site's memory policy: the job held 3.0 GiB on n1, and is allowed 2.0 GiB "
        "there (1 core at 2.0 GiB for each). The extra cores are for their memory. If the script "
        "starts a task for each core, as mpirun and pbsdsh do, keep the task count at 1. Next "
        "time, ask for at least: #PBS -l nodes=1:ppn=2");
}

TEST_CASE("an OOM kill rests on the kernel's evidence") {
  const OomKill by_node{.program = "sim"};
  const OomKill by_cgroup{.program = "sim", .by_cgroup = true, .cgroup_limit = 4_GiB};
  const auto make_killed_job = [](const char* request, Bytes size, const OomKill& kill) {
    return RecordFixture(request)
        .add_program("sim", size / 4, 0_B, 4)
        .set_field(&Measurement::oom_kill, kill)
        .set_exit_status(137);
  };
  check_cases({
      {"the job's cgroup",
       make_killed_job("mem=4gb", 4_GiB, by_cgroup),
       oom_killed,
       "mem=8gb",
       {"killed sim", "limit of 4.0 GiB"}},
      {"a cgroup sized by pvmem", make_killed_job("nodes=1:ppn=2,pvmem=2gb", 4_GiB, by_cgroup),
       oom_killed, "mem=8gb,pvmem=4gb"},
      {"its own doing",
       make_killed_job("", 20_GiB, by_node),
       oom_killed,
       "mem=40gb",
       {"none left"}},
      {"twice would not fit", make_killed_job("", 40_GiB, by_node), oom_killed, "mem=64gb"},
      {"the whole node", make_killed_job("", 62_GiB, by_node), oom_killed, "", {"too small"}},
      {"a neighbour's doing",
       make_killed_job("mem=8gb", 4_GiB, by_node),
       oom_killed,
       "",
       {"other work"}},
      {"SIGKILL alone",
       RecordFixture("mem=8gb").add_program("a", 1_GiB).enable_tracing().set_exit_status(265),
       failed_other,
       "",
       {"SIGKILL", "Nothing points to memory"}},
      {"SIGKILL on a full node",
       RecordFixture("mem=8gb")
           .add_program("a", 1_GiB)
           .set_field(&Measurement::least_available, 40_MiB)
           .set_exit_status(137),
       failed_other,
       "",
       {"cannot be ruled out"}},
  });
}

TEST_CASE("the scheduler's own kills") {
  const std::string mem_kill =
      "=>> PBS: job killed: mem job total 932464 kb exceeded limit 512000 kb";
  const auto make_two_node_job = [] {
    return RecordFixture("nodes=2,mem=500mb").add_program("a", 455_MiB).set_exit_status(271);
  };
  check_cases({
      {"vmem",
       RecordFixture("vmem=1gb")
           .add_program("a", 10_MiB, 600_MiB, 2)
           .set_output("=>> PBS: job killed: vmem 1276821504 exceeded limit 1073741824")
           .set_exit_status(-10),
       scheduler_killed,
       "vmem=2gb",
       {"over vmem=1gb", "1.2 GiB", "held only 20 MiB"}},
      {"vmem, with no log",
       RecordFixture("vmem=1gb").add_program("a", 600_MiB, 0_B, 4).set_exit_status(-10),
       scheduler_killed, "vmem=3gb"},
      {"mem, which exits as qdel does", make_two_node_job().set_output(mem_kill), scheduler_killed,
       "mem=1200mb"},
      {"mem, with no log", make_two_node_job().set_field(&NodeReport::output_read, false),
       scheduler_killed, "mem=1200mb"},
      {"Maui's kill, or qdel",
       make_two_node_job(),
       scheduler_killed,
       "mem=1200mb",
       {"Probably", "qdel"}},
      {"an idle interactive shell",
       RecordFixture("pvmem=500mb")
           .add_program("bash", 4_MiB)
           .set_field(&Record::interactive, true)
           .set_exit_status(-10),
       scheduler_killed,
       "pvmem=1500mb",
       {"its own pbs_mom"}},
      {"Torque 2.5's walltime",
       RecordFixture("pvmem=1gb")
           .add_program("a", 4_MiB)
           .set_output("=>> PBS: job killed: walltime 48 exceeded limit 5")
           .set_exit_status(-10),
       failed_other,
       "",
       {"ran out of time"}},
      {"OpenPBS",
       RecordFixture("select=1:ncpus=1:mem=100mb", Scheduler::openpbs)
           .add_program("a", 500_MiB)
           .set_exit_status(-27),
       scheduler_killed, "select=1:ncpus=1:mem=600mb"},
  });
}

TEST_CASE("other failures say whether memory can be ruled out, and never shrink") {
  const auto make_oversized_job = [] {
    return RecordFixture("pvmem=16gb").add_program("a", 1_GiB).enable_tracing();
  };
  check_cases({
      {"a segfault",
       make_oversized_job().set_exit_status(139),
       failed_other,
       "",
       {"SIGSEGV", "Nothing points to memory"}},
      {"walltime",
       make_oversized_job().set_exit_status(-11),
       failed_other,
       "",
       {"ran out of time", "Nothing points"}},
      {"walltime while swapping",
       make_oversized_job().set_field(&Peaks::swap, 500_MiB).set_exit_status(-11),
       failed_other,
       "",
       {"cannot be ruled out"}},
      {"unreadable output",
       RecordFixture("pvmem=16gb")
           .add_program("a", 1_GiB)
           .set_field(&NodeReport::output_read, false)
           .set_exit_status(1),
       failed_other,
       "",
       {"cannot be ruled out", "pvmem=16gb"}},
      {"unreadable output and no limit",
       RecordFixture("")
           .add_program("a", 1_GiB)
           .set_field(&NodeReport::output_read, false)
           .set_exit_status(1),
       failed_other,
       "",
       {"Nothing points"}},
      {"a rank's segfault behind status 0",
       RecordFixture("nodes=2,pvmem=16gb")
           .add_program("a", 1_GiB)
           .select_node(1)
           .set_program_signal(SIGSEGV),
       failed_other,
       "",
       {"a on n2 crashed with SIGSEGV"}},
      {"a task's segfault, known only to the scheduler",
       RecordFixture("nodes=2,pvmem=16gb")
           .add_program("a", 1_GiB)
           .select_node(1)
           .set_field(&NodeReport::task_signal, SIGSEGV),
       failed_other,
       "",
       {"a task on n2 crashed"}},
      {"a segfault known only from the shell",
       make_oversized_job()
           .set_field(&Measurement::process_events, false)
           .set_output("job: line 2:  7 Segmentation fault      ./a"),
       failed_other,
       "",
       {"status was 0", "Nothing points"}},
      {"an interactive shell's clean exit",
       RecordFixture("pvmem=2gb")
           .add_program("a", 1_GiB)
           .set_field(&Record::interactive, true)
           .set_exit_status(265),
       fit},
      {"nothing seen", RecordFixture("pvmem=1gb"), unmeasured, "", {"Not measured"}},
      {"never started", RecordFixture("pvmem=1gb").set_exit_status(-3), unmeasured},
  });
}

}  // namespace
}  // namespace pbsmem::test
