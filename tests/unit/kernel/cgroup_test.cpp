#include "kernel/cgroup.hpp"

#include <fmt/format.h>

#include "kernel/own_cgroup.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

using namespace pbsmem;

namespace {

constexpr std::string_view kHybridMounts =
    "c /cg/cpu cgroup rw,cpu 0 0\nc /cg/v1 cgroup rw,memory 0 0\nc /cg/v2 cgroup2 rw 0 0\n";

/// A v2 tree as systemd makes it for Torque's unit.
test::TemporaryFileTree make_systemd_tree() {
  return test::TemporaryFileTree({{"system.slice/cgroup.subtree_control", "cpu memory pids\n"},
                                  {"system.slice/pbs_mom.service/cgroup.procs", ""},
                                  {"system.slice/pbs_mom.service/memory.max", "max\n"},
                                  {"system.slice/pbs_mom.service/memory.low", "0\n"},
                                  {"system.slice/pbs_mom.service/cpu.max", "max 100000\n"},
                                  {"system.slice/pbs_mom.service/cpu.weight", "100\n"},
                                  {"system.slice/pbs_mom.service/cpuset.cpus", "\n"},
                                  {"system.slice/pbs_mom.service/misc.max", "sev max\n"},
                                  {"system.slice/pbs_mom.service/io.weight", "default 100\n"},
                                  {"system.slice/pbs_mom.service/pids.max", "4915\n"}});
}

std::expected<OwnCgroupPlan, std::string> plan_cgroups_for_unit(
    const test::TemporaryFileTree& tree,
    const std::string& properties = "KillMode=process\nDevicePolicy=auto\nIPAddressDeny=") {
  return plan_own_cgroups(
      {CgroupVersion::v2, tree.get_root_directory(), tree / "system.slice/pbs_mom.service"},
      [&](const std::string&) { return properties; });
}

}  // namespace

TEST_CASE("a job's memory cgroup is found under each scheduler's name for it") {
  const auto [membership, job_id,
              expected] = GENERATE(table<std::string, std::string, std::string>({
      {"3:cpu:/torque/5.head\n2:memory:/torque/5.head/R0.t1\n0::/\n", "5.head",
       "/cg/v1/torque/5.head"},
      {"0::/jobs/5.head\n", "5.head", "/cg/v2/jobs/5.head"},
      {"0::/a.service.pbsmem/5.head+77\n", "5.head", "/cg/v2/a.service.pbsmem/5.head+77"},
      {"2:memory:/pbspro.slice/pbspro-5\\x5b1\\x5d.a\\x2db.slice\n", "5[1].a-b",
       "/cg/v1/pbspro.slice/pbspro-5\\x5b1\\x5d.a\\x2db.slice"},
      {"0::/pbs_jobs.service/jobs/9025.1/1\n", "9025.head", "/cg/v2/pbs_jobs.service/jobs/9025.1"},
      {"0::/pbs_jobs.service/jobs/9025.1/1\n", "1.head", ""},
      {"0::/jobs/15.head\n", "5.head", ""},
      {"0::/docker/5\n", "5.head", ""},
      {"3:cpu:/torque/5.head\n2:memory:/\n0::/torque/5.head\n", "5.head", ""},
  }));
  CHECK(find_job_cgroup(membership, kHybridMounts, job_id).value_or("").string() == expected);
}

TEST_CASE("a v1 mark is reset only in pbsmem's own cgroup") {
  const bool is_own = GENERATE(true, false);
  const test::TemporaryFileTree tree({{"memory.stat", "rss 1\ntotal_rss 4096\ntotal_shmem 8192\n"},
                                      {"memory.usage_in_bytes", "20000\n"},
                                      {"memory.max_usage_in_bytes", "9000000\n"},
                                      {"memory.oom_control", "under_oom 0\noom_kill 1\n"},
                                      {"memory.failcnt", "3\n"},
                                      {"memory.limit_in_bytes", "1048576\n"}});
  MemoryCgroup cgroup = MemoryCgroup::open_directory(tree.get_root_directory(), is_own).value();
  const CgroupUsage usage = cgroup.read_usage().value();
  CHECK(std::tuple(usage.anonymous, usage.shared) == std::tuple(4_KiB, 8_KiB));
  CHECK(usage.high_water_mark == 9'000'000_B);
  CHECK(read_control_file(tree / "memory.max_usage_in_bytes").starts_with('0') == is_own);
  CHECK(cgroup.read_oom_kill().value().limit == 1_MiB);
}

TEST_CASE("a v2 cgroup from before Linux 5.19 has no mark") {
  const test::TemporaryFileTree tree({{"memory.stat", "anon 4096\nshmem 8192\nfile_mapped 12288\n"},
                                      {"memory.current", "20000\n"},
                                      {"memory.events", "oom 0\noom_kill 0\n"},
                                      {"memory.max", "max\n"}});
  MemoryCgroup cgroup = MemoryCgroup::open_directory(tree.get_root_directory(), true).value();
  CHECK(cgroup.read_usage().value().mapped_file == 4_KiB);
  CHECK_FALSE(cgroup.read_usage().value().high_water_mark);
  CHECK_FALSE(cgroup.read_oom_kill());
  CHECK_FALSE(cgroup.read_limit());
}

TEST_CASE("in v2 the jobs' cgroup is a sibling of the MOM's, with its task limit") {
  const test::TemporaryFileTree tree = make_systemd_tree();
  const OwnCgroupPlan plan = plan_cgroups_for_unit(tree).value();
  CHECK(plan.parent_directory == tree / "system.slice/pbs_mom.service.pbsmem");
  CHECK(plan.max_task_count == "4915");
  CHECK(plan_cgroups_for_unit(tree, "KillMode=control-group")
            .error_or("")
            .contains("KillMode=control-group"));
  CHECK_FALSE(plan_cgroups_for_unit(tree, "KillMode=process\nDevicePolicy=closed"));
  CHECK(plan_cgroups_for_unit(tree, "").error_or("").contains("systemctl"));
  tree.write_file("system.slice/cgroup.subtree_control", "pids\n");
  CHECK(plan_cgroups_for_unit(tree).error_or("").contains("memory controller"));
}

TEST_CASE("no v2 cgroup is created if a job would escape a setting of the MOM's") {
  const auto [name, value] = GENERATE(table<std::string, std::string>({
      {"memory.max", "1073741824"},
      {"memory.high", "1073741824"},
      {"memory.swap.max", "0"},
      {"memory.low", "4096"},
      {"cpu.max", "50000 100000"},
      {"cpu.weight", "50"},
      {"cpuset.cpus", "2-7"},
      {"io.max", "8:0 rbps=1000 wbps=max"},
      {"hugetlb.2MB.max", "2097152"},
  }));
  const test::TemporaryFileTree tree = make_systemd_tree();
  tree.write_file("system.slice/pbs_mom.service/" + name, value);
  CHECK(plan_cgroups_for_unit(tree).error_or("").contains(name));
}

TEST_CASE("in v1 the jobs' cgroup is a child of the MOM's, unless it would escape its limit") {
  const test::TemporaryFileTree tree({{"mom/cgroup.procs", ""},
                                      {"mom/memory.limit_in_bytes", "1073741824\n"},
                                      {"mom/memory.use_hierarchy", "1\n"}});
  const CgroupLocation mom{CgroupVersion::v1, tree.get_root_directory(), tree / "mom"};
  CHECK(plan_own_cgroups(mom, {}).value().parent_directory == tree / "mom/pbsmem");
  tree.write_file("mom/memory.use_hierarchy", "0\n");
  CHECK_FALSE(plan_own_cgroups(mom, {}));
}

TEST_CASE("a process is moved only from the MOM's cgroup or a v1 login without a limit") {
  const auto [source, expected] = GENERATE(table<std::string, bool>({
      {"system.slice/pbs_mom.service", true},
      {"system.slice/sshd.service", true},
      {"user.slice/user-1.slice/session-4.scope", true},
      {"user.slice/user-2.slice/session-5.scope", false},
      {"torque/5.head", false},
      {"pbspro.slice/pbspro-5.head.slice", false},
      {"system.slice/pbs_mom.service.pbsmem/6.head+1", false},
  }));
  const test::TemporaryFileTree tree(
      {{"system.slice/memory.max", "4096"}, {"user.slice/user-2.slice/memory.max", "4096"}});
  const auto directory = tree / "system.slice/pbs_mom.service.pbsmem/5.head+1";
  CHECK(can_detach_from_cgroup({CgroupVersion::v1, tree.get_root_directory(), tree / source},
                               directory) == expected);
  CHECK(can_detach_from_cgroup({CgroupVersion::v2, tree.get_root_directory(), tree / source},
                               directory) == (source == "system.slice/pbs_mom.service"));
}
