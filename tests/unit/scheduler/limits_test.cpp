#include "scheduler/limits.hpp"

#include "scheduler/attributes.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

/// As "AS from, DATA from, what pbsmem holds to", with "!" for a contradiction.
std::string format_limit_plan(const LimitPlan& plan) {
  const auto format_limit = [](const std::optional<ResourceLimit>& set) {
    return set ? format_qsub_size(set->size) + " " + set->resource : "-";
  };
  return format_limit(plan.scheduler_address_space) + ", " + format_limit(plan.scheduler_data) +
         ", " + (plan.address_space_limit ? format_qsub_size(*plan.address_space_limit) : "-") +
         (plan.contradictory ? "!" : "");
}

Job make_torque_job(const char* list) {
  return {.request = parse_request(list, Scheduler::torque)};
}

}  // namespace

TEST_CASE("Torque's own limits are foreseen, and pvmem is held") {
  const std::pair<const char*, const char*> cases[] = {
      {"", "-, -, -"},
      {"pvmem=1gb", "1gb pvmem, -, 1gb"},
      {"nodes=1:ppn=2,vmem=2gb", "2gb vmem, -, -"},
      {"vmem=2gb,pvmem=1gb", "1gb pvmem, -, 1gb"},
      {"vmem=1gb,pvmem=2gb", "1gb vmem, -, -"},
      {"pvmem=1gb,pmem=1gb", "1032mb pmem, 1gb pmem, 1gb"},
      {"pvmem=1gb,pmem=500mb", "1gb pvmem, 500mb pmem, 1gb"},
      {"pvmem=1gb,pmem=2gb", "2056mb pmem, 2gb pmem, -!"},
      {"nodes=1:ppn=4,pvmem=1gb,mem=3gb", "3080mb mem, 3gb mem, 1gb"},
      {"nodes=1:ppn=4,pvmem=1gb,mem=4gb", "4104mb mem, 4gb mem, 1gb"},
      {"nodes=1,pvmem=1gb,mem=3gb", "3080mb mem, 3gb mem, -!"},
      {"nodes=2,pvmem=1gb,mem=3gb", "1gb pvmem, -, 1gb"},
      {"procs=4,pvmem=1gb,mem=3gb", "3080mb mem, 3gb mem, 1gb"},
      {"mem=200mb", "-, 200mb mem, -"},
      {"tasks=2:memory=1gb:swap=2gb", "-, -, -"}};
  for (const auto& [list, plan] : cases) {
    CAPTURE(list);
    CHECK(format_limit_plan(plan_limits(make_torque_job(list), {})) == plan);
  }
}

TEST_CASE("where the job really runs counts for more than its request") {
  Job job = make_torque_job("nodes=2:ppn=2,pvmem=1gb,mem=3gb");
  job.hosts = {{"a", 4}};
  CHECK(format_limit_plan(plan_limits(job, {})) == "3080mb mem, 3gb mem, 1gb");
  job = make_torque_job("procs=4,pvmem=1gb,mem=3gb");
  job.role = NodeRole::sister;
  CHECK(format_limit_plan(plan_limits(job, {})) == "1gb pvmem, -, 1gb");
}

TEST_CASE("the MOM's settings and stack limit change Torque's limit, but not pbsmem's") {
  const Job job = make_torque_job("nodes=1:ppn=4,pvmem=1gb,mem=3gb");
  CHECK(format_limit_plan(plan_limits(job, {.ignore_vmem = true})) == "-, 3gb mem, 1gb");
  CHECK(format_limit_plan(plan_limits(job, {.ignore_mem = true})) == "1gb pvmem, -, 1gb");
  CHECK(format_limit_plan(plan_limits(job, {}, 1_GiB)) == "4gb mem, 3gb mem, 1gb");
  CHECK(format_limit_plan(plan_limits(job, {}, Bytes(-1))) == "3221225471b mem, 3gb mem, 1gb");
}

TEST_CASE("OpenPBS sets the smaller of pvmem and the host's share of vmem") {
  const std::tuple<const char*, std::optional<Bytes>, const char*> cases[] = {
      {"mem=600mb", {}, "-, -, -"},
      {"pvmem=2gb", {}, "2gb pvmem, -, 2gb"},
      {"pvmem=2gb,vmem=1gb", {}, "2gb pvmem, -, 2gb"},
      {"pvmem=2gb,vmem=1gb", 1_GiB, "1gb vmem, -, -"},
      {"pvmem=1gb,pmem=2gb,mem=9gb", {}, "1gb pvmem, -, 1gb"}};
  for (const auto& [list, share, plan] : cases) {
    CAPTURE(list);
    const Job job{.scheduler = Scheduler::openpbs,
                  .request = parse_request(list, Scheduler::openpbs),
                  .node = "n1",
                  .hosts = {{"n1", 2, {}, share}}};
    CHECK(format_limit_plan(plan_limits(job, {})) == plan);
  }
}

}  // namespace pbsmem
