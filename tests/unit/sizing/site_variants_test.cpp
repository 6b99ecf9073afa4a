// Advice under each scheduler build, enforcement setting and queue bound.
#include <fmt/format.h>

#include <algorithm>

#include "model/totals.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/script.hpp"
#include "sizing/recommendation.hpp"
#include "support/catch.hpp"
#include "support/records.hpp"

namespace pbsmem {
namespace {

constexpr MemoryEnforcement kNoEnforcement{false, false, false};
constexpr MemoryEnforcement kSummedRssEnforcement{false, false, true};
constexpr MemoryEnforcement kCgroupEnforcement{true, true, false};

/// `count` processes of `size` each that share nothing.
Peaks make_private_peaks(Bytes size, int count = 1) {
  return {.rss = size * count,
          .held = size * count,
          .process_rss = size,
          .process_vmem = size,
          .process_data = size,
          .summed_rss = size * count,
          .summed_vmem = size * count};
}

/// `count` forks that share all of their `size`.
Peaks make_shared_peaks(Bytes size, int count) {
  Peaks peaks = make_private_peaks(size, count);
  peaks.rss = peaks.held = size;
  return peaks;
}

/// A job that succeeded on nodes of 16 cores and 64 GiB. Its script has `resources` on line 2.
Record make_completed_record(const std::string& resources, const Peaks& peaks,
                             const MemoryEnforcement& enforcement = kNoEnforcement,
                             Scheduler scheduler = Scheduler::torque) {
  const JobScript script =
      parse_script("#!/bin/sh\n#PBS -l " + resources, "job.sh", {.scheduler = scheduler});
  Record record{.scheduler = scheduler, .queue = "batch"};
  record.exit_status = 0;
  record.request = script.job.request;
  record.resource_settings = script.resource_settings;
  record.site.enforcement = enforcement;
  record.cores = count_requested_cores(record.request).value_or(1);
  const int node_count = count_requested_nodes(record.request).value_or(1);
  for (int i = 0; i < node_count; ++i) {
    NodeReport& node = record.nodes.emplace_back();
    node.name = fmt::format("n{}", i + 1);
    node.cores = record.cores.value_or(1) / node_count;
    node.machine = {.cores = 16, .ram = 64_GiB};
    node.measurement.peaks = peaks;
  }
  compute_job_totals(record);
  return record;
}

Recommendation recommend_request_from_peaks(const Record& record, AdviceMode mode) {
  return recommend_request(record, compute_requirement(record, MappedFiles::counted), mode);
}

std::string format_recommended_request(const Record& record, AdviceMode mode) {
  return recommend_request_from_peaks(record, mode).request.value_or("");
}

/// After a refusal at the job's pvmem, with `minimum` known to be needed.
Recommendation recommend_request_after_refusal(const Record& record, Bytes minimum) {
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  requirement.process_vmem.raise_size_to({minimum, record.request.pvmem.value_or(0_B) * 2});
  return recommend_request(record, requirement, AdviceMode::raise);
}

bool has_reason(const Recommendation& recommendation, ReasonCode code) {
  return std::ranges::contains(recommendation.reasons, code, &RecommendationReason::code);
}

QueueInfo make_queue(const std::string& name, const Request& maximum, const Request& minimum = {}) {
  return {.name = name, .maximum = {maximum}, .minimum = {minimum}, .submit_name = name};
}

}  // namespace

TEST_CASE("OpenPBS advice has the form of the job's own request", "[sizing]") {
  const auto shrink_request = [](const char* resources) {
    return format_recommended_request(make_completed_record(resources, make_private_peaks(1_GiB),
                                                            kNoEnforcement, Scheduler::openpbs),
                                      AdviceMode::shrink);
  };
  CHECK(shrink_request("select=2:ncpus=4:mem=16gb") == "select=2:ncpus=4:mem=1500mb");
  CHECK(shrink_request("ncpus=4,mem=16gb") == "mem=1500mb");
  CHECK(shrink_request("nodes=2:ppn=2,mem=16gb") == "mem=2500mb");

  for (const auto& [resources, expected] : {std::pair{"ncpus=1,mem=1gb", "ncpus=3,mem=5gb"},
                                            {"nodes=1:ppn=1,mem=1gb", "nodes=1:ppn=3,mem=5gb"}}) {
    Record record = make_completed_record(resources, make_private_peaks(4_GiB), kNoEnforcement,
                                          Scheduler::openpbs);
    record.nodes[0].machine.ram_per_core = 2_GiB;
    CHECK(format_recommended_request(record, AdviceMode::raise) == expected);
  }
}

TEST_CASE("a change names its line, and omits what the server added to select=", "[sizing]") {
  Record record = make_completed_record("select=1:mem=16gb", make_private_peaks(1_GiB),
                                        kNoEnforcement, Scheduler::openpbs);
  record.request.select = "1:mem=16gb:ncpus=1:site_default=x";
  CHECK(recommend_request_from_peaks(record, AdviceMode::shrink).changes ==
        std::vector<ResourceChange>{{"select", "1:mem=1500mb", "1:mem=16gb", 2}});
}

TEST_CASE("mem covers the summed RSS unless the site is known to ignore it", "[sizing]") {
  const Peaks forks = make_shared_peaks(500_MiB, 6);
  for (const Scheduler scheduler : {Scheduler::torque, Scheduler::openpbs}) {
    const auto shrink_request = [&](const char* resources, const MemoryEnforcement& enforcement) {
      return recommend_request_from_peaks(
          make_completed_record(resources, forks, enforcement, scheduler), AdviceMode::shrink);
    };
    CHECK(shrink_request("mem=16gb", kNoEnforcement).request == "mem=600mb");
    CHECK(shrink_request("mem=16gb", kSummedRssEnforcement).request == "mem=4gb");
    CHECK(shrink_request("mem=16gb", {}).request == "mem=4gb");
    CHECK(shrink_request("mem=16gb", {}).reasons ==
          std::vector<RecommendationReason>{
              {ReasonCode::covers_summed_rss, "mem", "", 3000_MiB, 600_MiB}});
    // The job completed with its sum above mem.
    CHECK(shrink_request("mem=2900mb", {}).request == "mem=600mb");
  }
}

TEST_CASE("on Torque with cgroups, pvmem x ppn covers the whole job", "[sizing]") {
  const Peaks workers = make_private_peaks(1_GiB, 8);
  const auto shrink_request = [&](const char* resources, const MemoryEnforcement& enforcement) {
    return format_recommended_request(make_completed_record(resources, workers, enforcement),
                                      AdviceMode::shrink);
  };
  CHECK(shrink_request("pvmem=32gb", kNoEnforcement) == "pvmem=1500mb");
  CHECK(shrink_request("pvmem=32gb", kCgroupEnforcement) == "pvmem=10gb");
  CHECK(shrink_request("pvmem=32gb", {}) == "pvmem=10gb");
  CHECK(shrink_request("nodes=2:ppn=4,pvmem=32gb", kCgroupEnforcement) == "pvmem=2500mb");
  CHECK(shrink_request("ncpus=4,pvmem=32gb", kCgroupEnforcement) == "pvmem=10gb");
  CHECK(shrink_request("ncpus=4,pmem=32gb", kCgroupEnforcement) == "pmem=10gb");
  // A mem above the cgroup's RAM + swap limit would keep the job from starting.
  CHECK(shrink_request("ncpus=4,mem=12gb,pvmem=32gb", kCgroupEnforcement) == "pvmem=12gb");
}

TEST_CASE("a limit on RAM + swap is sized by the resident peak", "[sizing]") {
  Peaks jvm = make_private_peaks(114_MiB);
  jvm.process_vmem = jvm.summed_vmem = 20_GiB;
  const Record tasks =
      make_completed_record("tasks=2:memory=8gb:swap=8gb", jvm, kCgroupEnforcement);
  CHECK_FALSE(recommend_request_from_peaks(tasks, AdviceMode::raise).next_request);
  const Recommendation shrunk = recommend_request_from_peaks(tasks, AdviceMode::shrink);
  CHECK(shrunk.changes ==
        std::vector<ResourceChange>{{"memory", "100mb", "", 2}, {"swap", "100mb", "", 2}});
  CHECK_FALSE(shrunk.request);
  CHECK(format_recommended_request(make_completed_record("select=1:mem=8gb:vmem=8gb", jvm,
                                                         kCgroupEnforcement, Scheduler::openpbs),
                                   AdviceMode::shrink) == "select=1:mem=150mb:vmem=150mb");
}

TEST_CASE("under pbs_cgroups a raised pvmem comes with mem, whose default is small", "[sizing]") {
  const Record record = make_completed_record("select=1,pvmem=250mb", make_private_peaks(200_MiB),
                                              {.cgroup = true}, Scheduler::openpbs);
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  requirement.process_vmem.raise_size_to(RequiredSize(800_MiB));
  requirement.raise_physical_size(0, RequiredSize(800_MiB));
  CHECK(recommend_request(record, requirement, AdviceMode::raise).request ==
        "select=1:mem=1gb,pvmem=1gb");
}

TEST_CASE("after a refusal, an enforced mem leaves the room that pvmem does", "[sizing]") {
  const auto get_advice = [](const std::string& request, Bytes rss, Bytes vmem) {
    return test::RecordFixture(request, Scheduler::openpbs)
        .set_field(&Record::site, SiteInfo{.enforcement = {.cgroup = true}})
        .add_program("python3", rss, vmem)
        .set_output("MemoryError")
        .set_exit_status(1)
        .build_explained_record()
        .suggested_request;
  };
  CHECK(get_advice("select=1:mem=300mb,pvmem=400mb", 100_MiB, 350_MiB) ==
        "select=1:mem=600mb,pvmem=800mb");
  // Not below the hook's default, which the job had.
  CHECK(get_advice("select=1,pvmem=100mb", 10_MiB, 90_MiB) == "select=1:mem=256mb,pvmem=200mb");
}

TEST_CASE("advice stays within the queue's bounds, or names a queue that takes it", "[sizing]") {
  Record record = make_completed_record("pvmem=1gb,walltime=10:00:00", make_private_peaks(900_MiB));
  record.site.queues = {make_queue("batch", {.pvmem = 1600_MiB})};
  Recommendation advice = recommend_request_after_refusal(record, 1200_MiB);
  CHECK(advice.request == "pvmem=1600mb");
  CHECK(has_reason(advice, ReasonCode::capped_at_queue_limit));

  advice = recommend_request_after_refusal(record, 3_GiB);
  CHECK_FALSE(advice.next_request);
  CHECK(has_reason(advice, ReasonCode::exceeds_queue_limit));

  QueueInfo restricted = make_queue("restricted", {});
  restricted.submit_name.clear();
  QueueInfo express = make_queue("express", {});
  express.maximum.walltime = 1h;
  QueueInfo small_default = make_queue("small_default", {});
  small_default.defaults.mem = 100_MiB;
  record.site.queues.insert(record.site.queues.end(), {restricted, express, small_default,
                                                       make_queue("huge", {}, {.pvmem = 500_GiB}),
                                                       make_queue("large", {.pvmem = 64_GiB})});
  advice = recommend_request_after_refusal(record, 3_GiB);
  CHECK(advice.request == "pvmem=4gb");
  CHECK(advice.queue == "large");

  // The maximum is what has just failed.
  record.site.queues[0].maximum.resources.pvmem = 1_GiB;
  CHECK(recommend_request_after_refusal(record, 1_GiB).queue == "large");
}

TEST_CASE("advice to shrink respects the queue's minimum", "[sizing]") {
  Record record = make_completed_record("mem=32gb", make_private_peaks(1_GiB));
  record.site.queues = {make_queue("batch", {}, {.mem = 8_GiB})};
  CHECK(format_recommended_request(record, AdviceMode::shrink) == "mem=8gb");
  record.site.queues[0].minimum.resources.mem = 30_GiB;
  CHECK(format_recommended_request(record, AdviceMode::shrink).empty());
}

TEST_CASE("a node's np bounds the cores, whatever its CPU count", "[sizing]") {
  Record record = make_completed_record("nodes=1:ppn=1", make_private_peaks(3_GiB));
  record.nodes[0].machine.ram_per_core = 2_GiB;
  Recommendation advice = recommend_request_from_peaks(record, AdviceMode::raise);
  CHECK(advice.request == "nodes=1:ppn=2");
  CHECK(has_reason(advice, ReasonCode::keep_task_count));

  record.site.nodes = {{"n1", 1}};
  advice = recommend_request_from_peaks(record, AdviceMode::raise);
  CHECK_FALSE(advice.next_request);
  CHECK(has_reason(advice, ReasonCode::allowance_too_small));

  record = make_completed_record("nodes=1:ppn=16", make_private_peaks(1_GiB));
  CHECK(has_exclusive_nodes(record));
  record.site.nodes = {{"n1", 32}};
  CHECK_FALSE(has_exclusive_nodes(record));
}

TEST_CASE("advice covers the upper bound and page tables, or is not given", "[sizing]") {
  Peaks peaks = make_private_peaks(263_MiB);
  peaks.rss_upper = 1030_MiB;
  peaks.at_least = true;
  CHECK(format_recommended_request(make_completed_record("mem=8gb", peaks), AdviceMode::shrink) ==
        "mem=1200mb");
  CHECK(format_recommended_request(make_completed_record("nodes=1", peaks), AdviceMode::reserve) ==
        "mem=1200mb");
  CHECK(format_recommended_request(make_completed_record("pmem=8gb", peaks), AdviceMode::shrink) ==
        "pmem=1200mb");
  CHECK(compute_required_sizes(Scheduler::torque, kNoEnforcement, {.mem = 8_GiB}, {}, peaks).mem ==
        1030_MiB);
  peaks.rss_upper = 100_GiB;
  CHECK(recommend_request_from_peaks(make_completed_record("nodes=1", peaks),
                                     AdviceMode::reserve) == Recommendation{});
  peaks.rss_upper.reset();
  CHECK(format_recommended_request(make_completed_record("mem=8gb", peaks), AdviceMode::shrink)
            .empty());
  CHECK(format_recommended_request(make_completed_record("nodes=1", peaks), AdviceMode::reserve)
            .empty());

  peaks = make_private_peaks(3_MiB);
  peaks.page_tables = 1002_MiB;
  CHECK(format_recommended_request(make_completed_record("mem=8gb", peaks), AdviceMode::shrink) ==
        "mem=1500mb");
}

TEST_CASE("after a run on one machine, each chunk fits the largest process", "[sizing]") {
  Record record =
      make_completed_record("select=1", make_private_peaks(400_MiB), {}, Scheduler::openpbs);
  record.standalone = true;
  record.request = parse_request("select=288", Scheduler::openpbs);
  record.resource_settings.clear();
  record.cores = record.nodes[0].cores = 288;
  CHECK(format_recommended_request(record, AdviceMode::reserve) == "select=288:mem=500mb");
}

TEST_CASE("a ledger line is sized as its report is", "[sizing]") {
  for (const char* resources : {"mem=60gb", "nodes=1:ppn=2,pmem=30gb", "vmem=60gb", "pvmem=60gb",
                                "nodes=2:ppn=2,mem=120gb"}) {
    for (const MemoryEnforcement& enforcement :
         {kNoEnforcement, kCgroupEnforcement, MemoryEnforcement{}}) {
      for (const Peaks& peaks : {make_private_peaks(700_MiB, 4), make_shared_peaks(700_MiB, 4)}) {
        const Record record = make_completed_record(resources, peaks, enforcement);
        const NodeAllocation allocation{record.cores, static_cast<int>(record.nodes.size()),
                                        record.nodes[0].cores};
        ResourceSizes sizes = compute_required_sizes(record.scheduler, enforcement, record.request,
                                                     allocation, peaks);
        for (Bytes* size : {&sizes.mem, &sizes.pmem, &sizes.vmem, &sizes.pvmem})
          *size = size->scale_bytes(kMargin);
        CAPTURE(resources, enforcement.cgroup.has_value(), peaks.rss.value_or(0_B));
        CHECK(recommend_request({.request = record.request, .site = record.site}, sizes).request ==
              recommend_request_from_peaks(record, AdviceMode::shrink).request);
      }
    }
  }
}

TEST_CASE("a planned job gets every size, changed or not", "[sizing]") {
  const auto resize_request = [](const char* resources, Scheduler scheduler,
                                 bool is_rounded = false) {
    const PlannedJob job{.scheduler = scheduler,
                         .request = parse_request(resources, scheduler),
                         .is_rounded = is_rounded};
    return recommend_request(job, {.mem = 4_GiB, .pvmem = 4300_MiB}).request;
  };
  CHECK(resize_request("mem=4gb,pvmem=1gb", Scheduler::torque) == "mem=4gb,pvmem=5gb");
  CHECK(resize_request("pvmem=9gb", Scheduler::torque, true) == "pvmem=4300mb");
  CHECK(resize_request("nodes=2", Scheduler::torque) == "mem=4gb");
  CHECK(resize_request("select=2:ncpus=4:mem=2gb", Scheduler::openpbs) ==
        "select=2:ncpus=4:mem=2gb");
}

}  // namespace pbsmem
