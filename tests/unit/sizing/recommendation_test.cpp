#include <fmt/format.h>

#include <random>

#include "scheduler/attributes.hpp"
#include "sizing/request_format.hpp"
#include "support/diagnosis_cases.hpp"

namespace pbsmem::test {
namespace {

using enum Verdict;

RecordFixture make_job_with_mapped_file(const std::string& request, Bytes file) {
  return RecordFixture(request)
      .add_program("blast", file + 100_MiB)
      .set_field(&Peaks::held, 100_MiB)
      .set_field(&Peaks::process_data, 100_MiB)
      .set_field(&Peaks::mapped_file, file);
}

TEST_CASE("each request stands against the figure of its own kind") {
  check_cases({
      {"mem",
       RecordFixture("mem=4gb").add_program("R", 3_GiB),
       fit,
       "",
       {"held 3.0 GiB, 75% of mem=4gb"}},
      {"over mem",
       RecordFixture("mem=4gb").add_program("R", 1_GiB, 0_B, 5),
       used_too_much,
       "mem=6gb",
       {"held 5.0 GiB, against mem=4gb"}},
      {"pmem is for each process",
       RecordFixture("nodes=2:ppn=4,pmem=1gb").add_program("sim", 800_MiB, 0_B, 4), fit},
      {"more processes than cores",
       RecordFixture("nodes=1:ppn=2,pmem=1gb").add_program("R", 800_MiB, 0_B, 5),
       used_too_much,
       "pmem=2500mb",
       {"2 cores at pmem=1gb"}},
      {"pvmem is for each process", RecordFixture("pvmem=1gb").add_program("R", 800_MiB, 0_B, 40),
       fit},
      {"vmem is a sum", RecordFixture("vmem=2gb").add_program("R", 100_MiB, 1_GiB, 3),
       used_too_much, "vmem=4gb"},
      {"a mapped file", make_job_with_mapped_file("mem=1gb", 8_GiB), fit, "", {"mapped files"}},
      {"a mapped file and pmem", make_job_with_mapped_file("pmem=1gb", 8_GiB), fit},
      {"swap is part of the need",
       RecordFixture("mem=4gb")
           .add_program("R", 1_GiB, 0_B, 3)
           .set_field(&Peaks::held, 5_GiB)
           .set_field(&Peaks::swap, 2_GiB),
       used_too_much,
       "mem=6gb",
       {"swapped"}},
      {"one host of OpenPBS",
       RecordFixture("select=2:ncpus=4:mpiprocs=4:mem=4gb:ngpus=1", Scheduler::openpbs)
           .add_program("sim", 100_MiB, 0_B, 4)
           .select_node(1)
           .add_program("sim", 1280_MiB, 0_B, 4),
       used_too_much,
       "select=2:ncpus=4:mpiprocs=4:mem=6gb:ngpus=1",
       {"on n2 held 5.0 GiB"}},
  });
}

TEST_CASE("advice to shrink stays above what the scheduler enforces") {
  check_cases({
      {"mem",
       RecordFixture("mem=32gb").add_program("R", 2_GiB),
       asked_too_much,
       "mem=2500mb",
       {"6% of mem=32gb"}},
      {"pvmem", RecordFixture("pvmem=32gb").add_program("R", 1_GiB, 3_GiB), asked_too_much,
       "pvmem=4gb"},
      {"threads' stacks",
       RecordFixture("pmem=8gb").add_program("a", 27_MiB).set_field(&Peaks::process_data, 534_MiB),
       asked_too_much,
       "pmem=700mb",
       {"data segment"}},
      {"stacks that came and went between two samples",
       RecordFixture("pmem=8gb").add_program("a", 27_MiB, 727_MiB).set_timeline([](double) {
         return 27_MiB;
       }),
       asked_too_much, "pmem=700mb"},
      {"a JVM's heap may double", RecordFixture("mem=32gb").add_program("java", 1_GiB, 9_GiB),
       asked_too_much, "mem=2500mb"},
      {"two nodes' ranks under pbsmem run",
       RecordFixture("mem=64gb")
           .add_program("R", 513_MiB)
           .set_field(&Peaks::summed_rss, 4496_MiB)
           .set_field(&Record::standalone, true)
           .set_field(&Record::request, parse_request("nodes=2,mem=64gb", Scheduler::torque)),
       asked_too_much, "mem=6gb"},
      {"forks under vmem",
       RecordFixture("vmem=32gb")
           .add_program("R", 513_MiB)
           .set_field(&Peaks::summed_vmem, 4496_MiB),
       asked_too_much, "vmem=6gb"},
      {"forks on two nodes",
       RecordFixture("nodes=2,mem=64gb")
           .add_program("R", 513_MiB)
           .set_field(&Peaks::summed_rss, 4496_MiB),
       asked_too_much, "mem=11gb"},
      {"the worst node",
       RecordFixture("nodes=4:ppn=2,mem=64gb")
           .add_program("a", 100_MiB)
           .select_node(3)
           .add_program("a", 2_GiB),
       asked_too_much, "mem=10gb"},
      {"pvmem stays consistent with pmem",
       RecordFixture("pvmem=32gb,pmem=2gb").add_program("a", 100_MiB), asked_too_much, "pvmem=2gb"},
      {"mapped files are kept", make_job_with_mapped_file("mem=32gb", 8_GiB), asked_too_much,
       "mem=10gb"},
      {"a JVM's address space is kept",
       RecordFixture("pvmem=32gb").add_program("java", 700_MiB, 9_GiB), fit},
      {"unlike chunks",
       RecordFixture("select=1:ncpus=2:mem=32gb+2:ncpus=2:mem=32gb", Scheduler::openpbs)
           .add_program("a", 1_GiB)
           .select_node(0)
           .add_program("a", 20_GiB),
       asked_too_much, "select=1:ncpus=2:mem=32gb+2:ncpus=2:mem=1500mb"},
  });
}

TEST_CASE("no advice to shrink where it would nag or mislead") {
  const auto make_oversized_job = [](const char* nodes = "nodes=1") {
    return RecordFixture(std::string(nodes) + ",mem=32gb").add_program("R", 100_MiB);
  };
  check_cases({
      {"the control", make_oversized_job(), asked_too_much, "mem=150mb"},
      {"a small default", RecordFixture("pmem=2gb").add_program("R", 100_MiB), fit},
      {"a small default on many cores",
       RecordFixture("nodes=1:ppn=8,pmem=1gb").add_program("R", 9_MiB), fit},
      {"a short run", make_oversized_job().set_field(&Record::walltime, 50s), fit},
      {"a whole node", make_oversized_job("nodes=1:ppn=16"), fit},
      {"a sign of a refusal", make_oversized_job().set_output("MemoryError"), fit},
      {"memory went unseen", make_oversized_job().set_field(&Peaks::at_least, true), fit},
      {"a long gap",
       make_oversized_job().set_field(&Measurement::gaps, std::vector<SamplingGap>{{10min, 20min}}),
       fit},
      {"an unheard node", make_oversized_job("nodes=2").select_node(1).drop_node_report(), fit},
      {"an unseen node",
       make_oversized_job("nodes=2").select_node(1).set_field(&Measurement::peaks, Peaks{}), fit},
      {"no epilogue", make_oversized_job().set_field(&Record::exit_status, std::nullopt), fit},
  });
}

TEST_CASE("a job that asked for nothing is told what to ask for") {
  check_cases({
      {"one node", RecordFixture("").add_program("R", 2_GiB).set_field(&Record::walltime, 5s), fit,
       "mem=2500mb"},
      {"with the site's ratio",
       RecordFixture("nodes=1:bigmem")
           .add_program("R", 5_GiB)
           .set_field(&MachineInfo::ram_per_core, 2_GiB),
       fit, "nodes=1:ppn=3:bigmem,mem=6gb"},
      {"OpenPBS",
       RecordFixture("select=2:ncpus=4", Scheduler::openpbs).add_program("a", 1_GiB, 0_B, 4), fit,
       "select=2:ncpus=4:mem=5gb"},
      {"OpenPBS without select",
       RecordFixture("ncpus=2", Scheduler::openpbs).add_program("a", 4_GiB), fit, "mem=5gb"},
      {"a mapped file larger than the node", make_job_with_mapped_file("", 65_GiB), fit,
       "mem=150mb"},
  });
}

TEST_CASE("advice can be scheduled, or says why not") {
  const std::string refusal = "cannot allocate vector of size 1.0 Gb";
  check_cases({
      {"twice would pass the node",
       RecordFixture("mem=40gb").add_program("R", 40_GiB).set_output(refusal).set_exit_status(1),
       limit_hit, "mem=64gb"},
      {"pmem for each core",
       RecordFixture("nodes=1:ppn=16,pmem=4gb")
           .add_program("R", 4_GiB)
           .set_output(refusal)
           .set_exit_status(1),
       limit_hit,
       "",
       {"pmem=8gb", "room for 8 such cores"}},
      {"pvmem for each core",
       RecordFixture("nodes=1:ppn=16,pvmem=4gb")
           .add_program("R", 4_GiB)
           .set_output(refusal)
           .set_exit_status(1),
       limit_hit,
       "pvmem=8gb",
       {"Maui"}},
      {"the site's ratio after a refusal",
       RecordFixture("pvmem=3gb")
           .add_program("R", 3_GiB)
           .set_field(&MachineInfo::ram_per_core, 2_GiB)
           .set_output(refusal)
           .set_exit_status(1),
       limit_hit, "nodes=1:ppn=3,pvmem=6gb"},
  });
}

TEST_CASE("a rounded figure is at most a quarter above the need, and qsub reads it") {
  for (Bytes need = 200_MiB; need < 64_TiB; need = need.scale_bytes(1.01)) {
    const Bytes figure = round_size_up(need);
    CAPTURE(need, figure);
    REQUIRE((figure >= need && figure <= need.scale_bytes(1.25) && round_size_down(need) <= need));
    REQUIRE(format_qsub_size(figure).size() <= 7);
  }
}

TEST_CASE("a job that takes the advice fits, under every kind of request") {
  std::mt19937 random(1);
  const auto draw_size = [&random] {
    return 64_MiB * (1 << random() % 9) * (random() % 2 == 0 ? 2 : 3) / 2;
  };
  for (int round = 0; round < 1000; ++round) {
    const bool openpbs = random() % 4 == 0;
    const Scheduler scheduler = openpbs ? Scheduler::openpbs : Scheduler::torque;
    const int copies = 1 + static_cast<int>(random() % 3);
    std::string request = fmt::format("{}={}:{}={}", openpbs ? "select" : "nodes", 1 + random() % 2,
                                      openpbs ? "ncpus" : "ppn", 1 + random() % 2);
    for (const char* resource : {"mem", "vmem", "pmem", "pvmem"}) {
      const bool in_chunk = openpbs && resource[0] != 'p';
      if (random() % 2 == 0) continue;
      request +=
          fmt::format("{}{}={}", in_chunk ? ':' : ',', resource, format_qsub_size(draw_size()));
    }
    const Bytes rss = draw_size() / 4;
    const Bytes vmem = rss.scale_bytes(1.3);
    const Record first = RecordFixture(request, scheduler)
                             .add_program("a", rss, vmem, copies)
                             .build_explained_record();
    CAPTURE(request, rss, copies, first.suggested_request.value_or(""), join_sentences(first));
    REQUIRE((first.suggested_request || first.verdict == fit));
    if (!first.suggested_request) continue;
    const Record second = RecordFixture(request + "," + *first.suggested_request, scheduler)
                              .add_program("a", rss, vmem, copies)
                              .build_explained_record();
    CAPTURE(join_sentences(second));
    REQUIRE((second.verdict == fit ||
             (second.verdict == asked_too_much && first.verdict == used_too_much)));
    REQUIRE(second.limits.address_space.value_or(vmem) >= vmem);
    REQUIRE(second.limits.data.value_or(rss) >= rss);
    REQUIRE_FALSE(has_text(join_sentences(second), "contradicts"));
  }
}

}  // namespace
TEST_CASE("a # starts a suffix in nodes= alone") {
  CHECK(set_chunk_field("2:ppn=1#excl", "ppn", "4") == "2:ppn=4#excl");
  CHECK(set_chunk_field("2:rack=a#1:mem=1gb", "mem", "4gb") == "2:rack=a#1:mem=4gb");
}

}  // namespace pbsmem::test
