#include "policy/enforcement_state.hpp"
#include "support/catch.hpp"

using namespace pbsmem;
using EnforcementAction = EnforcementStateMachine::EnforcementAction;

TEST_CASE("a job's allowance on this node") {
  struct AllowanceCase {
    const char* description;
    PolicyBasis basis;
    std::optional<Bytes> ram_per_core;
    Request request;
    std::vector<Host> hosts;
    std::optional<Allowance> expected;
  };
  const auto cores = PolicyBasis::cores;
  const auto request = PolicyBasis::request;
  const AllowanceCase row = GENERATE_COPY(values<AllowanceCase>({
      {"cores here", cores, 2_GiB, {.mem = 1_GiB}, {{"a", 8}, {"b", 3}}, {{6_GiB, false, true}}},
      {"auto only warns", cores, {}, {}, {{"b", 2}}, {{8_GiB, false, false}}},
      {"unknown cores", cores, 2_GiB, {}, {{"b"}}, {}},
      {"unknown hosts", cores, 2_GiB, {}, {}, {}},
      {"its mem", request, {}, {.mem = 5_GiB}, {{"b", 2}}, {{5_GiB, true, true}}},
      {"its share of mem",
       request,
       {},
       {.mem = 8_GiB},
       {{"a", 6}, {"b", 2}},
       {{2_GiB, true, true}}},
      {"its chunk",
       request,
       {},
       {.mem = 8_GiB},
       {{"a", 1}, {"b", 1, 7_GiB}},
       {{7_GiB, true, true}}},
      {"its pmem", request, {}, {.pmem = 1_GiB}, {{"b", 3}}, {{3_GiB, true, true}}},
      {"no request", request, 2_GiB, {.pvmem = 9_GiB}, {{"b", 2}}, {{4_GiB, false, true}}},
  }));
  CAPTURE(row.description);
  const Job job{.request = row.request, .node = "b", .hosts = row.hosts};
  Config config{
      .policy = PolicyMode::kill, .policy_basis = row.basis, .ram_per_core = row.ram_per_core};
  const MachineInfo machine{.ram_per_core = row.ram_per_core.value_or(4_GiB)};
  CHECK(compute_allowance(job, config, machine) == row.expected);
  config.policy = PolicyMode::off;
  CHECK_FALSE(compute_allowance(job, config, machine));
}

TEST_CASE("enforcement actions for a job over its allowance") {
  const Instant start = Instant{} + 1h;
  Allowance allowance{2_GiB, false, true};
  EnforcementStateMachine state_machine;
  std::optional<Instant> scan_start;
  const auto advance_to = [&](Clock::duration time, Bytes usage,
                              MemoryPressure pressure = MemoryPressure::none,
                              bool is_victim = false) {
    return state_machine.select_action({start + time, usage, scan_start, pressure, is_victim},
                                       allowance, 10s);
  };
  REQUIRE(advance_to(0s, 3_GiB) == EnforcementAction::wait);
  REQUIRE(state_machine.get_deadline() == start + 10s);

  SECTION("TERM after the grace and a new smaps scan, and KILL 5 s later") {
    scan_start = start + 9s;
    CHECK(advance_to(10s, 3_GiB) == EnforcementAction::scan_smaps);
    CHECK(advance_to(10010ms, 3_GiB) == EnforcementAction::wait);
    scan_start = start + 10s;
    CHECK(advance_to(10020ms, 3_GiB) == EnforcementAction::terminate);
    CHECK_FALSE(state_machine.has_skipped_grace());
    CHECK(advance_to(15010ms, 1_GiB) == EnforcementAction::wait);
    CHECK(advance_to(15020ms, 1_GiB) == EnforcementAction::kill);
    CHECK(advance_to(15030ms, 1_GiB) == EnforcementAction::kill_again);
  }
  SECTION("usage within the allowance restarts the grace period") {
    CHECK(advance_to(9s, 2_GiB) == EnforcementAction::wait);
    CHECK(advance_to(11s, 3_GiB) == EnforcementAction::wait);
    CHECK(state_machine.get_deadline() == start + 21s);
  }
  SECTION("an smaps scan within the allowance cancels enforcement") {
    CHECK(advance_to(10s, 3_GiB) == EnforcementAction::scan_smaps);
    scan_start = start + 10s;
    CHECK(advance_to(10010ms, 1_GiB) == EnforcementAction::wait);
    CHECK(state_machine.get_deadline() == Instant::max());
  }
  SECTION("a blocked smaps scan does not prevent TERM") {
    CHECK(advance_to(10s, 3_GiB) == EnforcementAction::scan_smaps);
    CHECK(advance_to(10300ms, 3_GiB) == EnforcementAction::terminate);
  }
  SECTION("a warning is issued once") {
    allowance.kills = false;
    CHECK(advance_to(10s, 3_GiB) == EnforcementAction::scan_smaps);
    CHECK(advance_to(11s, 3_GiB) == EnforcementAction::warn);
    CHECK(advance_to(12s, 3_GiB) == EnforcementAction::wait);
    CHECK(advance_to(60s, 3_GiB) == EnforcementAction::wait);
  }
  SECTION("memory pressure skips the grace period") {
    CHECK(advance_to(1s, 3_GiB, MemoryPressure::low) == EnforcementAction::wait);
    CHECK(advance_to(1s, 3_GiB, MemoryPressure::low, true) == EnforcementAction::scan_smaps);
    scan_start = start + 1s;
    CHECK(advance_to(1010ms, 3_GiB, MemoryPressure::low) == EnforcementAction::terminate);
    CHECK(state_machine.has_skipped_grace());
    CHECK(advance_to(1100ms, 3_GiB, MemoryPressure::critical) == EnforcementAction::kill);
  }
  SECTION("a job within its allowance is never signalled") {
    CHECK(advance_to(1h, 2_GiB, MemoryPressure::critical, true) == EnforcementAction::wait);
  }
}

TEST_CASE("memory pressure depends on the decline rate of MemAvailable") {
  CHECK(classify_pressure(64_GiB, 6_GiB, 0_B) == MemoryPressure::none);
  CHECK(classify_pressure(64_GiB, 6_GiB, 8_GiB) == MemoryPressure::low);
  CHECK(classify_pressure(64_GiB, 30_GiB, 100_GiB) == MemoryPressure::none);
  CHECK(classify_pressure(64_GiB, 1_GiB, 0_B) == MemoryPressure::critical);
}
