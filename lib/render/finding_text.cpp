#include "render/finding_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "diagnosis/job_outcome.hpp"
#include "render/format.hpp"

namespace pbsmem {
namespace {

constexpr std::size_t kMaxExplainedCommandLength = 120;

class FindingFormatter {
 public:
  FindingFormatter(const Record& record, CommandDetail detail) : record_(record), detail_(detail) {}

  SentenceList operator()(const finding::PolicyBreached& finding) const {
    const NodeReport& node = record_.nodes[finding.node_index];
    const PolicyBreach& breach = *node.breach;
    const int cores = count_node_cores(record_, node);
    SentenceList sentences{fmt::format(
        "{} the site's memory policy: the job held {} on {}, and is allowed {} there ({}).",
        breach.killed ? "Killed by" : "Over", format_bytes(breach.used),
        format_display_name(node.name), format_bytes(breach.allowance),
        breach.by_request
            ? fmt::format("its share of its {} request", record_.request.mem ? "mem" : "pmem")
            : fmt::format("{} at {} for each", format_count(cores, "core"),
                          format_bytes(breach.allowance / cores)))};
    if (breach.emergency) {
      sentences.emplace_back("The node had almost no memory left, so the job had no grace.");
    }
    return sentences;
  }

  SentenceList operator()(const finding::OomKilled& finding) const {
    using enum finding::OomKilled::Cause;
    const NodeReport& node = record_.nodes[finding.node_index];
    const OomKill& kill = *node.measurement.oom_kill;
    const std::string held = format_bytes(get_unreclaimable_peak(node.measurement.peaks));
    SentenceList sentences{fmt::format(
        "Out of memory: the kernel killed {}{} because {}.", format_program_name(kill.program),
        format_node_suffix(record_, node),
        !kill.by_cgroup     ? "the node had none left"
        : kill.cgroup_limit ? "the job reached its limit of " + format_bytes(*kill.cgroup_limit)
                            : "the job reached its limit")};
    if (finding.cause == other_jobs) {
      sentences.push_back(fmt::format(
          "The job held {}, within its share, so other work on the node took the rest. Submit it "
          "again as it is, and tell the administrators.",
          held));
    } else if (finding.cause == node_too_small) {
      sentences.push_back(fmt::format(
          "This kind of node is too small: the job held {} of its {}. Use a larger node, or split "
          "the work.",
          held, format_bytes(node.machine.ram.value_or(0_B))));
    } else if (node.measurement.peaks.rss) {
      sentences.push_back(fmt::format("The job held {} by then.", held));
    }
    return sentences;
  }

  SentenceList operator()(const finding::SchedulerKilled& kill) const {
    if (kill.resource.empty()) {
      return {
          "Killed by the scheduler, though over no requested limit: it also kills a job that "
          "makes its node swap."};
    }
    const bool is_per_process = kill.resource == "pvmem";
    SentenceList sentences{fmt::format(
        "{} by the scheduler: {} was over {}.", kill.is_certain ? "Killed" : "Probably killed",
        is_per_process ? "a process" : "the job",
        kill.requested ? format_resource(kill.resource, *kill.requested) : "its memory request")};
    if (kill.counted_own_processes) {
      sentences.emplace_back(
          "None of yours was: in an interactive job the scheduler counts its own pbs_mom "
          "processes.");
    } else if (kill.counted && is_per_process) {
      sentences.push_back(fmt::format("The largest had {} mapped.", format_bytes(*kill.counted)));
    } else if (kill.counted) {
      const auto rss = record_.peaks.rss;
      sentences.push_back(
          fmt::format("The {} of its processes added up to {}{}.",
                      kill.resource == "mem" ? "RSS" : "virtual sizes", format_bytes(*kill.counted),
                      rss && *kill.counted > multiply_bytes_saturating(*rss, 1.25)
                          ? ", which is what counts, though they held only " + format_bytes(*rss)
                          : ""));
    }
    if (!kill.is_certain)
      sentences.emplace_back("If you deleted the job, qdel gives the same status.");
    return sentences;
  }

  SentenceList operator()(const finding::LimitReached& finding) const {
    const Refusal& refusal = finding.refusal;
    SentenceList sentences =
        append_refused_command(format_limit_reached(record_, refusal), refusal);
    if (!refusal.usage->is_data_limit && find_log_match(record_, MessageKind::gpu) != nullptr) {
      sentences.emplace_back(
          "CUDA reports refused address space as a lack of GPU memory, and reserves far more than "
          "it uses. If the site allows it, ask for mem in place of pvmem and vmem.");
    } else if (!refusal.is_certain && !refusal.has_stalled &&
               refusal.kind != Refusal::Kind::silent_crash &&
               is_node_traced(record_.nodes[refusal.node_index])) {
      sentences.emplace_back(
          "Its output does not confirm this: if it handled the refusal, the cause is another.");
    }
    return sentences;
  }
  SentenceList operator()(const finding::SizeUnsatisfiable& finding) const {
    return append_refused_command(format_unsatisfiable_size(record_, finding), finding.refusal);
  }
  SentenceList operator()(const finding::VirtualSizeMostlyReserved& finding) const {
    return {format_reserved_share(finding.refusal)};
  }
  SentenceList operator()(const finding::OtherLimitReached& finding) const {
    return format_other_limit(record_, finding);
  }

  SentenceList operator()(const finding::NonfatalRefusal& finding) const {
    const Refusal& refusal = finding.refusal;
    return {fmt::format("Refused memory: {}{} did not get {}{}, and went on.",
                        format_program_name(refusal.program), format_node(refusal.node_index),
                        refusal.size ? format_bytes(*refusal.size) : "an allocation",
                        refusal.usage ? " under " + format_limit(*refusal.usage) : ""),
            fmt::format("It was refused at {}: {}", format_hms(refusal.at.value_or(0s)),
                        format_command(refusal))};
  }

  SentenceList operator()(const finding::LimitNotFromRequest&) const {
    if (!record_.enclosing_job_id.empty()) {
      return {fmt::format(
          "This run inherited the limit from the enclosing job, {}: raise that job's request, "
          "unless the script sets it with ulimit.",
          format_display_name(record_.enclosing_job_id))};
    }
    return {
        "The job's request did not set this limit. Look for ulimit in the script and in your "
        "shell's start-up files, or ask the administrators."};
  }

  SentenceList operator()(const finding::JobFailed& finding) const {
    SentenceList sentences{format_termination(finding)};
    const int signal =
        finding.crash ? finding.crash->signal : decode_job_exit(record_)->signal.value_or(0);
    if (signal == SIGBUS) {
      sentences.emplace_back(
          "A bus error often means that /dev/shm, or a mapped file's disk, is full.");
    }
    // The trace shows a stack overflow, which is the usual cause of Intel Fortran's status.
    if (signal == SIGSEGV &&
        (!is_job_traced(record_) || record_.exit_status == kIntelFortranSegfaultStatus)) {
      sentences.emplace_back(
          "The cause is not known. If the program has large local arrays, as Fortran often does, "
          "it may be the stack limit: try 'ulimit -s "
          "unlimited'.");
    }
    return sentences;
  }

  SentenceList operator()(const finding::StepFailed& finding) const {
    return {fmt::format("It failed{} at {}: {}", format_node(finding.node_index),
                        format_hms(finding.step.end.value_or(0s)), format_command(finding.step))};
  }

  SentenceList operator()(const finding::MemoryCauseNotExcluded& finding) const {
    return {fmt::format("Memory cannot be ruled out: {}.", format_possible_memory_cause(finding))};
  }

  SentenceList operator()(const finding::MemoryCauseExcluded& finding) const {
    if (finding.has_message) {
      return {
          "No limit of the job's request was reached: the kernel refused no allocation, so a "
          "larger request would not help.",
          "The message below may come from the program's own memory setting, or from another "
          "limit such as locked memory (ulimit -l)."};
    }
    return {fmt::format("Nothing points to memory: {}{}.",
                        is_job_traced(record_) ? "no allocation failed, and " : "",
                        format_peak_utilization())};
  }

  SentenceList operator()(const finding::NoMemoryEvidence&) const {
    return {fmt::format("No message about memory was found, and {}.", format_peak_utilization()),
            "A refused allocation could not be seen, as this run was not traced."};
  }

  SentenceList operator()(const finding::RequestExceeded& finding) const {
    const ResourceUsage& usage = finding.usage;
    return {fmt::format("Used more than requested: {} {}, against {}.", format_subject(usage),
                        format_bytes(usage.unreclaimable), format_request(usage)),
            "That can get a job killed, or slow down the node for everyone."};
  }

  SentenceList operator()(const finding::PredictedLimitViolation& finding) const {
    return {fmt::format("The request is too small: {} had {}, and {} would refuse it.",
                        format_program_name(finding.usage.program),
                        format_limit_usage(finding.usage), format_limit(finding.usage))};
  }

  SentenceList operator()(const finding::RequestOversized& finding) const {
    return {fmt::format("Asked for too much: {}.", format_request_utilization(finding.usage)),
            "A smaller request starts sooner, and leaves room for other jobs."};
  }

  SentenceList operator()(const finding::UsageWithinRequest& finding) const {
    const Request& request = record_.request;
    const auto& usage = finding.usage;
    if (!usage) {
      const bool has_request = request.mem || request.pmem || request.vmem || request.pvmem;
      return {fmt::format("The job {}{}.", format_peak_phrase(record_.peaks),
                          has_request ? "" : ", and asked for no memory")};
    }
    if (usage->get_share() > 1.02) {
      return {fmt::format("The job fitted: apart from mapped files {} {}, within {}.",
                          format_subject(*usage), format_bytes(std::max(usage->unreclaimable, 0_B)),
                          format_request(*usage))};
    }
    return {fmt::format("{}: {}.",
                        record_.peaks.at_least || has_uncontradicted_message(record_)
                            ? "What was seen fitted"
                        : record_.no_limit ? "The request would fit"
                                           : "The request fitted",
                        format_request_utilization(*usage))};
  }

  SentenceList operator()(const finding::NotMeasured&) const {
    return {"Not measured: no process of the job was seen."};
  }

 private:
  std::string format_node(std::size_t index) const {
    return format_node_suffix(record_, record_.nodes[index]);
  }

  std::string format_command(const auto& process) const {
    return format_display_name(
        detail_ == CommandDetail::arguments ? process.command : process.program,
        kMaxExplainedCommandLength);
  }

  SentenceList append_refused_command(SentenceList sentences, const Refusal& refusal) const {
    if (refusal.at && !refusal.command.empty()) {
      sentences.push_back(fmt::format("It {} at {}: {}",
                                      refusal.has_stalled ? "stalled there, starting" : "failed",
                                      format_hms(*refusal.at), format_command(refusal)));
    }
    return sentences;
  }

  std::string format_termination(const finding::JobFailed& finding) const {
    const auto& crash = finding.crash;
    const DecodedExitStatus exit = *decode_job_exit(record_);
    const std::string crash_text =
        crash ? fmt::format(
                    "{}{} crashed with {}",
                    crash->is_task ? "a task" : format_program_name(crash->program),
                    crash->is_task || !crash->program.empty() ? format_node(crash->node_index) : "",
                    get_signal_name(crash->signal))
              : "some of R's parallel workers failed";
    switch (exit.cause) {
      case TerminationCause::success:
        return fmt::format("The job's exit status was 0, but {}.", crash_text);
      case TerminationCause::walltime: return "The job ran out of time and was killed.";
      case TerminationCause::other_limit:
        return "The job was killed for going over its CPU request.";
      case TerminationCause::interrupted: return "The scheduler interrupted the job.";
      case TerminationCause::never_started: return "The job did not start.";
      default: break;
    }
    if (crash) return fmt::format("The job failed: {}.", crash_text);
    if (!exit.signal || finding.has_own_status)
      return fmt::format("The job failed with exit status {}.", *record_.exit_status);
    const std::string signal = get_signal_name(*exit.signal);
    if (is_crash_signal(exit.signal)) return fmt::format("The job crashed with {}.", signal);
    const bool may_be_deleted = exit.signal == SIGTERM && !record_.standalone;
    return fmt::format("The job was ended by {}{}.", signal,
                       may_be_deleted ? ", as qdel does" : "");
  }

  static std::string format_possible_memory_cause(const finding::MemoryCauseNotExcluded& finding) {
    using enum finding::MemoryCauseNotExcluded::Reason;
    const LimitUsage usage = finding.usage.value_or(LimitUsage{});
    const std::string limit = format_limit(usage);
    switch (finding.reason) {
      case node_pressure:
        return "the node ran short of it, and the kernel's OOM killer sends that signal";
      case swapping: return "the job swapped, which slows it badly";
      case hidden_worker_errors: return limit + " may have stopped R's workers";
      case message_under_limit:
        return fmt::format("the job's output speaks of it, and {} may have refused an allocation",
                           limit);
      case near_limit:
        return fmt::format("{} had {}, {} of {}", format_program_name(usage.program),
                           format_limit_usage(usage), format_percent(usage.used, usage.limit),
                           limit);
      case message: return "the job's output has a message that may be about it";
      case output_unread:
        return limit +
               " may have refused an allocation, and the job's output, which would say so, "
               "could not be read";
      case earlier_refusal: return "an earlier allocation was refused";
      case refusal_without_limit:
        return "the kernel refused a mapping far below the job's limits, as it does at "
               "vm.max_map_count or with strict overcommit";
      case node_not_reported: return "not every node was heard from";
      case not_measured: break;
    }
    return "the job's use was not measured";
  }

  std::string format_peak_utilization() const {
    std::string peak = "it " + format_peak_phrase(record_.peaks);
    const auto largest = record_.peaks.process_vmem;
    const auto limit = record_.limits.address_space;
    if (!largest || !limit || has_java_process(record_)) return peak;
    return fmt::format("{}; its largest process took {} of the limit", peak,
                       format_percent(*largest, *limit));
  }

  std::string format_subject(const ResourceUsage& usage) const {
    using enum ResourceUsage::Scope;
    switch (usage.scope) {
      case process: return "the largest process held";
      case summed_vmem: return "the job's virtual sizes added up to";
      case process_vmem: return "the largest process mapped";
      case node: return fmt::format("the job{} held", format_node(usage.node_index));
      case job: break;
    }
    return "the job held";
  }

  std::string format_request(const ResourceUsage& usage) const {
    if (usage.scope != ResourceUsage::Scope::node)
      return format_resource(usage.resource, usage.requested);
    const int cores = count_node_cores(record_, record_.nodes[usage.node_index]);
    return fmt::format(
        "{} ({})", format_bytes(usage.requested),
        usage.resource == "mem"
            ? "its share of mem"
            : fmt::format("{} at {}", format_count(cores, "core"),
                          format_resource("pmem", record_.request.pmem.value_or(0_B))));
  }

  std::string format_request_utilization(const ResourceUsage& usage) const {
    return fmt::format("{} {}, {} of {}", format_subject(usage), format_bytes(usage.used),
                       format_percent(usage.used, usage.requested), format_request(usage));
  }

  const Record& record_;
  CommandDetail detail_;
};

}  // namespace

SentenceList format_findings(const Record& record, const std::vector<DiagnosisFinding>& findings,
                             CommandDetail detail) {
  SentenceList sentences;
  for (const DiagnosisFinding& finding : findings) {
    sentences.append_range(std::visit(FindingFormatter(record, detail), finding));
  }
  return sentences;
}

}  // namespace pbsmem
