// The code and the text of each note.

#include <fmt/format.h>

#include "model/record_queries.hpp"
#include "render/finding_text.hpp"
#include "render/format.hpp"

namespace pbsmem {
namespace {

struct NoteFormatter {
  Note operator()(const note::PossibleRefusal& note) const {
    return {std::string(kPossibleRefusal),
            note.refusal.kind == Refusal::Kind::worker
                ? fmt::format("mclapply hides why its workers failed. Print its result to see "
                              "whether {} refused them memory.",
                              format_limit(*note.refusal.usage))
            : note.refusal.size
                ? fmt::format("The output reports a refusal of {}, which does not fit in {}; the "
                              "job may have failed for another reason.",
                              format_bytes(*note.refusal.size), format_limit(*note.refusal.usage))
                : "A program that is refused memory does not always say so clearly."};
  }

  Note operator()(const note::AllocationRefused& note) const {
    const Refusal& refusal = note.refusal;
    return {std::string(kAllocationRefused),
            fmt::format("Check that {} skipped no work when it was refused {}.{}",
                        format_program_name(refusal.program),
                        refusal.size ? format_bytes(*refusal.size) : "memory",
                        note.sufficient_request
                            ? fmt::format(" To allow that, ask for {}.", *note.sufficient_request)
                            : "")};
  }

  Note operator()(const note::TracingUnavailable&) const {
    return {"untraced", "This run was not traced, so a refused allocation could not be seen."};
  }

  Note operator()(const note::UnreportedNodes& note) const {
    return {"unheard_node", fmt::format("Nothing was heard from {}, so the totals are too low.",
                                        format_name_list(note.names))};
  }

  Note operator()(const note::UnmeasuredNodes& note) const {
    return {"unseen_node",
            fmt::format("No process of the job was seen on {}. Ranks that start through ssh are "
                        "found by their PBS_JOBID: pass it on, as in mpirun -x PBS_JOBID.",
                        format_name_list(note.names))};
  }

  Note operator()(const note::SamplingGaps& note) const {
    return {"gap",
            fmt::format(
                "There is a gap: nothing watched the job{} from {} to {}{}. A peak in that "
                "time may be missing.",
                format_node_suffix(record, record.nodes[note.node_index]),
                format_hms(note.longest.from), format_hms(note.longest.to),
                note.count > 1 ? ", nor in " + format_count(note.count - 1, "shorter gap") : "")};
  }

  Note operator()(const note::LowerBound&) const {
    return {"lower_bound",
            "Some memory may have gone unseen, between two samples or outside any process, so the "
            "true peak may be higher."};
  }

  Note operator()(const note::NoEpilogue&) const {
    return {"no_epilogue",
            "The epilogue never ran, so the job's exit status is unknown and its end is when it "
            "was last seen."};
  }

  Note operator()(const note::UnexplainedMessage&) const {
    return {"message", fmt::format("The job's output has a message about memory, but {}.",
                                   record.limits != ProcessLimits{}
                                       ? "no process was seen to fail with it at a limit"
                                       : "no per-process limit was in force")};
  }

  Note operator()(const note::NearLimit& note) const {
    const LimitUsage& usage = note.usage;
    return {
        "near_limit",
        fmt::format("{}{} came close to {}, with {} ({}). A slightly larger input may fail.",
                    format_display_name(usage.program),
                    format_node_suffix(record, record.nodes[usage.node_index]), format_limit(usage),
                    format_limit_usage(usage), format_percent(usage.used, usage.limit))};
  }

  Note operator()(const note::LimitDiffers& note) const {
    using enum note::LimitDiffers::Reason;
    const auto limit = record.limits.address_space;
    const std::string pvmem = format_resource("pvmem", record.request.pvmem.value_or(0_B));
    const std::string actual = limit ? "limited to " + format_bytes(*limit) : "not limited";
    if (note.reason == not_applied) {
      return {"other_limit",
              fmt::format("{} was not applied here: each process was {}.", pvmem, actual)};
    }
    if (note.reason == smaller_limit || note.reason == smaller_vmem) {
      return {"other_limit",
              fmt::format("The limit on each process was {}, not {}: the smaller one {}stands.",
                          format_bytes(limit.value_or(0_B)), pvmem,
                          note.reason == smaller_vmem ? "from vmem " : "")};
    }
    return {"other_limit",
            fmt::format(
                "The request contradicts itself: {} than {} allows. The scheduler's reading "
                "stood, and each process was {}.",
                note.reason == pmem_contradicts ? "pmem is more" : "mem is more, for each core,",
                pvmem, actual)};
  }

  Note operator()(const note::NodePressure& note) const {
    return {"node_short",
            fmt::format("{} ran short of memory while this job stayed within its share. Other work "
                        "there may have slowed it down.",
                        format_name_list(note.names))};
  }

  Note operator()(const note::SwapUsed&) const {
    return {"swapped",
            fmt::format("The job swapped: up to {} of it was on disk, which is slow. Its need is "
                        "what was resident and swapped together.",
                        format_bytes(record.peaks.swap.value_or(0_B)))};
  }

  Note operator()(const note::SteadyGrowth& note) const {
    const NodeReport& node = record.nodes[note.node_index];
    const bool is_hourly = node.measurement.timeline.back().elapsed >= 1h;
    return {
        "growing",
        fmt::format("Memory{} grew steadily to the end, by about {} {}. A longer run would need "
                    "more; if it should not, look for a leak.",
                    format_node_suffix(record, node),
                    format_bytes(note.per_hour / (is_hourly ? 1 : 60)),
                    is_hourly ? "an hour" : "a minute")};
  }

  Note operator()(const note::NodeImbalance& note) const {
    return {
        "imbalance",
        fmt::format("The nodes are unevenly loaded: for each core {} held {}, and {} only {}. "
                    "The request has to suit the fullest.",
                    format_display_name(note.fullest_node), format_bytes(note.fullest_per_core),
                    format_display_name(note.emptiest_node), format_bytes(note.emptiest_per_core))};
  }

  Note operator()(const note::ResidualProcesses& note) const {
    return {"outlived",
            fmt::format("Still running when the job ended: {}. The script should wait for what it "
                        "starts, or stop it.",
                        format_name_list(note.names))};
  }

  Note operator()(const note::MappedFileShare&) const {
    return {"mapped_files",
            fmt::format("Up to {} of the peak was mapped files, which the kernel can drop and read "
                        "again. The job itself held {}.",
                        format_bytes(record.peaks.mapped_file.value_or(0_B)),
                        format_bytes(get_unreclaimable_peak(record.peaks)))};
  }

  Note operator()(const note::SummedRssExceedsRequest&) const {
    return {"counted",
            fmt::format("The scheduler adds up each process's RSS, here to {}, and may kill a job "
                        "for passing {} by that count.",
                        format_bytes(record.peaks.summed_rss.value_or(0_B)),
                        format_resource("mem", record.request.mem.value_or(0_B)))};
  }

  Note operator()(const note::QstatDiffers& note) const {
    using enum note::QstatDiffers::Reason;
    return {
        "qstat_differs",
        fmt::format(
            "qstat shows {} for this job, because {}.",
            format_bytes(record.scheduler_mem.value_or(0_B)),
            note.reason == sparse_sampling
                ? "the scheduler looks only now and then, and misses spikes and detached processes"
            : note.reason == shared_pages
                ? "the scheduler counts a shared page once for each process"
            : note.reason == partly_measured
                ? "part of the job was not measured here"
                : "the scheduler can count the file cache, or processes of its own")};
  }

  const Record& record;
};

}  // namespace

Note format_note(const Record& record, const JobNote& note) {
  return std::visit(NoteFormatter{record}, note);
}

}  // namespace pbsmem
