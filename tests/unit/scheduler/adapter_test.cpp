#include "scheduler/adapter.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "scheduler/hook_call.hpp"
#include "scheduler/script.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

/// "mem", "mem?" if it is uncertain, "" for no resource, or "none".
std::string format_torque_kill(int exit_status, const char* resources,
                               std::optional<bool> summed_rss = {}) {
  Record record;
  record.exit_status = exit_status;
  record.request = parse_request(resources, Scheduler::torque);
  record.peaks = {.process_vmem = 600_MiB, .summed_rss = 3_GiB, .summed_vmem = 4_GiB};
  record.site.enforcement.summed_rss = summed_rss;
  record.nodes.resize(1);
  const auto kill = get_adapter(Scheduler::torque).infer_memory_kill(record);
  return kill ? fmt::format("{}{}", kill->resource, kill->is_certain ? "" : "?") : "none";
}

std::size_t count_conflicts(Scheduler scheduler, const std::string& options,
                            bool has_cgroup = false) {
  const JobScript script = parse_script("#PBS " + options, "job.sh", {.scheduler = scheduler});
  return get_adapter(scheduler)
      .find_request_conflicts(script.resource_settings, {.cgroup = has_cgroup})
      .size();
}

}  // namespace

TEST_CASE("a Torque kill is attributed only to a resource that the job exceeded", "[scheduler]") {
  CHECK(format_torque_kill(-10, "pvmem=500mb") == "pvmem");
  CHECK(format_torque_kill(-10, "vmem=2gb,pvmem=1gb") == "vmem");
  CHECK(format_torque_kill(-10, "pvmem=1gb").empty());    // a cpuset build's swap rate
  CHECK(format_torque_kill(271, "mem=600mb") == "mem?");  // Maui, or qdel
  CHECK(format_torque_kill(271, "mem=600mb", false) == "none");
  CHECK(format_torque_kill(271, "mem=4gb") == "none");
  CHECK(format_torque_kill(1, "mem=600mb") == "none");
}

TEST_CASE("combinations that a scheduler refuses are found", "[scheduler]") {
  CHECK(count_conflicts(Scheduler::openpbs, "-l select=1:mem=1gb,pvmem=1gb") == 0);
  CHECK(count_conflicts(Scheduler::openpbs, "-l select=1,mem=1gb,ncpus=2") == 2);
  CHECK(count_conflicts(Scheduler::openpbs, "-l nodes=1,place=free") == 1);
  CHECK(count_conflicts(Scheduler::torque, "-L tasks=2 -l mem=1gb") == 1);
  CHECK(count_conflicts(Scheduler::torque, "-l nodes=1:ppn=2,mem=3gb,pvmem=1gb") == 0);
  CHECK(count_conflicts(Scheduler::torque, "-l nodes=1:ppn=2,mem=3gb,pvmem=1gb", true) == 1);
  CHECK(count_conflicts(Scheduler::torque, "-l nodes=1:ppn=3,mem=3gb,pvmem=1gb", true) == 0);
}

TEST_CASE("OpenPBS has a node file line per rank, and the first chunk's threads", "[scheduler]") {
  const std::tuple<const char*, int, const char*> cases[] = {
      {"select=2:ncpus=24:mpiprocs=1:ompthreads=24", 2, "24"},
      {"select=1:ncpus=4:mpiprocs=2", 2, "4"},
      {"select=288", 288, "1"},
      {"nodes=1:ppn=2", 2, "2"},
      {"ncpus=3", 1, "3"},
      {"", 1, "1"}};
  for (const auto& [resources, line_count, threads] : cases) {
    const JobEnvironment environment =
        get_adapter(Scheduler::openpbs)
            .build_job_environment(parse_request(resources, Scheduler::openpbs));
    CHECK(environment.node_file_line_count == line_count);
    CHECK(environment.variables == Variables{{"NCPUS", threads}, {"OMP_NUM_THREADS", threads}});
  }
}

TEST_CASE("the boards of a NUMA host are one node", "[scheduler]") {
  const auto read_hosts = [](Job job) {
    // The second read is the epilogue's.
    for (int i = 0; i < 2; ++i) apply_attributes(job, {{"exec_host", "uv-0/0-7+uv-1/0-7"}});
    return job.hosts;
  };
  CHECK(read_hosts({.node = "uv.example.org"}) == std::vector<Host>{{"uv", 16}});
  CHECK(read_hosts({.node = "uv-0"}) == std::vector<Host>{{"uv-0", 8}, {"uv-1", 8}});
  const test::TemporaryFileTree mom_priv({{"mom.layout", "nodes=0\nnodes=1\n"}, {"config", ""}});
  CHECK(read_hosts({.node = "alias", .mom_priv = mom_priv.get_root_directory()}) ==
        std::vector<Host>{{"uv", 16}});
}

TEST_CASE("of several MOMs, the hook's own is found, with its job files", "[scheduler]") {
  const test::TemporaryFileTree mom_priv({{"mom.lock", "1\n"},
                                          {"mom30001.lock", fmt::format("{}\n", getpid())},
                                          {"mom40001.lock", fmt::format("{}\n", getppid())}});
  CHECK(read_mom_pid(mom_priv.get_root_directory()) == getppid());
  CHECK(get_adapter(Scheduler::torque)
            .get_job_file_stem({.id = "7.head", .mom_priv = mom_priv.get_root_directory()}) ==
        "7.head40002");
}

TEST_CASE("a job type's hook is a hook, and a precancel or user script is not", "[scheduler]") {
  const std::vector<std::string> argv{"/m/prologue.parallel.gpu", "7.head", "alice"};
  CHECK(read_hook_call(HookKind::prologue, argv, {}).job.role == NodeRole::sister);
  CHECK(is_job_type_hook("epilogue.gpu", "epilogue"));
  for (const char* name : {"epilogue", "epilogue.precancel", "epilogue.user",
                           "epilogue.user.parallel", "epilogue.parallel", "prologue.gpu"}) {
    CHECK_FALSE(is_job_type_hook(name, "epilogue"));
  }
}

TEST_CASE("OpenPBS's enforcement is read from the MoM's files", "[scheduler]") {
  const test::TemporaryFileTree mom_priv(
      {{"config", "$enforce cpuaverage\n"},
       {"hooks/pbs_cgroups.HK", "type=site\nenabled=false\n"},
       {"hooks/pbs_cgroups.CF",
        R"({"cgroup": {"memory": {"enabled": true}, "memsw": {"enabled": false}}})"}});
  const auto read_enforcement = [&] {
    return get_adapter(Scheduler::openpbs)
        .read_enforcement({.mom_priv = mom_priv.get_root_directory()}, {});
  };
  CHECK(read_enforcement() == MemoryEnforcement{false, false, false});
  mom_priv.write_file("config", "$enforce mem\n");
  mom_priv.write_file("hooks/pbs_cgroups.HK", "type=site\n");
  CHECK(read_enforcement() == MemoryEnforcement{true, false, true});
  mom_priv.write_file("config", "$enforce mem\n$enforce !mem\n");
  mom_priv.write_file("hooks/pbs_cgroups.CF", "{");
  CHECK(read_enforcement() == MemoryEnforcement{false, false, false});
}

}  // namespace pbsmem
