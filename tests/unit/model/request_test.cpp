#include "model/request.hpp"

#include "scheduler/attributes.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"

namespace pbsmem {

TEST_CASE("a resource list gives the request") {
  const std::pair<const char*, Request> cases[] = {
      {"", {}},
      {"walltime=01:00:00,neednodes=1:ppn=4,software=matlab,place=free", {}},
      {"nodes=1:ppn=4,pvmem=1gb,mem=3gb", {.mem = 3_GiB, .pvmem = 1_GiB, .nodes = "1:ppn=4"}},
      {" PMEM = 2 GB , vmem=4gb,", {.pmem = 2_GiB, .vmem = 4_GiB}},
      {"pvmem=1gb,pvmem=2gb", {.pvmem = 2_GiB}},
      {"pvmem=0b,mem=9223372036854775807b,procs=0", {}},
      {"procs=4,ncpus=2", {.procs = 4, .ncpus = 2}},
      {"select=2:ncpus=4:mem=8gb+1:vmem=1gb",
       {.mem = 16_GiB, .vmem = 1_GiB, .select = "2:ncpus=4:mem=8gb+1:vmem=1gb", .ncpus = 9}},
      {"tasks=2:lprocs=2:memory=1gb:swap=2gb",
       {.mem = 2_GiB, .vmem = 4_GiB, .procs = 4, .tasks = 2}},
      {"tasks=2:lprocs=all", {.tasks = 2}}};
  for (const auto& [list, request] : cases) {
    CAPTURE(list);
    CHECK(parse_request(list, Scheduler::torque) == request);
  }
}

TEST_CASE("a later list replaces only what it names") {
  const Request base{.mem = 1_GiB, .pvmem = 1_GiB, .nodes = "2"};
  CHECK(parse_request("pvmem=3gb", Scheduler::torque, base) ==
        Request{.mem = 1_GiB, .pvmem = 3_GiB, .nodes = "2"});
}

TEST_CASE("a bad resource list is refused with its cause") {
  const std::pair<const char*, const char*> cases[] = {
      {"pvmem=lots", "pvmem: 'lots' is not a size"},
      {"mem", "mem: '' is not a size"},
      {"mem=1gb pvmem=2gb", "mem: '1gb pvmem=2gb' is not a size"},
      {"mem=1,5gb", "'5gb' is not a resource"},
      {"pvmem:2gb", "'pvmem:2gb' is not a resource"},
      {"nodes=1:ppn=4:pvmem=1gb", "expected ,pvmem= in place of :pvmem="},
      {"nodes=1:mem=1gb", "expected ,mem= in place of :mem="},
      {"select=1:ncpus=4:pvmem=1gb", "expected ,pvmem= in place of :pvmem="},
      {"nodes=", "nodes: no value"},
      {"nodes=1:ppn=four", "'four' is not a count"},
      {"procs=-1", "'-1' is not a count"},
      {"nodes=9999999:ppn=9999999", "asks for over 10000000 cores"}};
  for (const auto& row : cases) {
    CAPTURE(row.first);
    CHECK(test::capture_error_message([&] {
            parse_request(row.first, Scheduler::torque);
          }).contains_text(row.second));
  }
}

TEST_CASE("a request's cores and nodes are counted where it says") {
  const std::tuple<const char*, std::optional<int>, std::optional<int>> cases[] = {
      {"", {}, {}},
      {"nodes=1", 1, 1},
      {"nodes=2:ppn=8:bigmem:gpus=1#excl", 16, 2},
      {"nodes=node1:ppn=1+node2:ppn=3", 4, 2},
      {"nodes=node1:ppn=2+node1:ppn=2", 4, 1},
      {"nodes=2:ppn=4+3rd-node", 9, 3},
      {"procs=4", 4, {}},
      {"procs=1", 1, 1},
      {"nodes=1:ppn=2,procs=4", 6, {}},
      {"ncpus=8", 8, {}},
      {"nodes=1,ncpus=8", 8, 1},
      {"select=2:ncpus=4+mem=1gb", 9, 3},
      {"select=ncpus=2:host=n1+ncpus=2:host=n1", 4, 1},
      {"tasks=1:lprocs=4", 4, 1},
      {"tasks=2:lprocs=2+tasks=1", 5, {}},
      {"tasks=2:lprocs=all", {}, {}}};
  for (const auto& [list, cores, nodes] : cases) {
    CAPTURE(list);
    const Request request = parse_request(list, Scheduler::torque);
    CHECK(count_requested_cores(request) == cores);
    CHECK(count_requested_nodes(request) == nodes);
  }
  // As from a record that somebody edited.
  CHECK_FALSE(count_requested_cores({.nodes = "1:ppn=x"}));
}

TEST_CASE("chunks keep their own sizes and hosts") {
  CHECK(parse_nodes("2:ppn=4+node7") ==
        std::vector<Chunk>{{.count = 2, .cores = 4}, {.host = "node7"}});
  CHECK(parse_select("2:ncpus=4:mem=8gb:mpiprocs=4+host=n1:vmem=1mw") ==
        std::vector<Chunk>{{.count = 2, .cores = 4, .mem = 8_GiB, .mpi_processes = 4},
                           {.vmem = 8_MiB, .host = "n1"}});
}

}  // namespace pbsmem
