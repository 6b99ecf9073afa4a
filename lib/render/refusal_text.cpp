// The sentences for a job that reached a limit.

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/job_outcome.hpp"
#include "diagnosis/report_delimiters.hpp"
#include "render/finding_text.hpp"
#include "render/format.hpp"

namespace pbsmem {
namespace {

std::string format_refused_request(const Refusal& refusal) {
  using enum Refusal::Kind;
  const LimitUsage& usage = *refusal.usage;
  const std::string subject =
      refusal.is_usage_measured ? fmt::format("It had {} and", format_limit_usage(usage)) : "It";
  switch (refusal.kind) {
    case tiny_limit: return "No program can start in so little. A size without a unit is in bytes.";
    case silent_crash:
      return fmt::format("It crashed with {}, {} of the limit, and left no message.",
                         format_limit_usage(usage), format_percent(usage.used, usage.limit));
    case reservation:
      return fmt::format(
          "It could not reserve {}. The limit counts what is reserved, even if it is never used.",
          refusal.size ? format_bytes(*refusal.size) + " of address space" : "its address space");
    case thread:
      return subject +
             " could not start a thread. Each thread's stack counts in full, so fewer threads "
             "would also help.";
    case library: return subject + " could not load a library.";
    case worker: return subject + " its parallel workers failed; mclapply hides their errors.";
    case allocation: break;
  }
  if (!refusal.size)
    return subject +
           " was refused an allocation of unknown size. 'pbsmem run --no-limit' measures the need "
           "in one run.";
  return fmt::format("{} was refused {}{}.", subject, format_bytes(*refusal.size),
                     refusal.is_usage_measured ? " more" : "");
}

struct OtherLimitText {
  MessageKind kind;
  std::string_view cause;
  std::string_view remedy;
};

constexpr auto kOtherLimitTexts = std::to_array<OtherLimitText>({
    {MessageKind::java_heap, "Java filled its own heap", "Raise -Xmx, which caps the heap."},
    {MessageKind::matlab_array, "MATLAB refused an array over its own size limit",
     "Check the array's dimensions, or raise the limit in MATLAB's workspace preferences."},
    {MessageKind::r_vector_heap, "R reached its own cap on vectors", "Raise or unset R_MAX_VSIZE."},
    {MessageKind::node_heap, "Node.js filled its own heap", "Raise --max-old-space-size."},
    {MessageKind::blas_buffers, "OpenBLAS used up its built-in number of buffers",
     "Call it from fewer threads, or set OPENBLAS_NUM_THREADS=1."},
    {MessageKind::gpu, "the GPU's own memory was full",
     "Use smaller batches or a larger GPU; mem and pvmem do not cover it."},
    {MessageKind::program_limit, "the program reached its own memory setting",
     "Raise that setting; its message is quoted below."},
    {MessageKind::stack, "a process overflowed its stack",
     "Put 'ulimit -s unlimited' in the script (and set OMP_STACKSIZE for OpenMP), or look for "
     "endless recursion."},
    {MessageKind::locked_memory, "a process reached the locked-memory limit (ulimit -l)",
     "Ask the administrators to raise it for the scheduler's daemon."},
    {MessageKind::processes, "the job reached the limit on processes and threads (ulimit -u)",
     "Start fewer at once, or ask the administrators to raise it."},
    {MessageKind::shm, "/dev/shm, which holds shared memory, was full",
     "Use fewer workers, or delete old files there."},
});

}  // namespace

SentenceList format_limit_reached(const Record& record, const Refusal& refusal) {
  const LimitUsage& usage = *refusal.usage;
  const bool is_job_wide = usage.resource == "mem" || usage.resource == "vmem";
  return {fmt::format("{}: {}{}{}{} {}.",
                      refusal.is_certain ? "Out of memory" : "Probably out of memory",
                      format_program_name(refusal.program),
                      format_node_suffix(record, record.nodes[refusal.node_index]), kReachedLimit,
                      is_job_wide ? ", set by" : ",", format_limit(usage)),
          format_refused_request(refusal)};
}

SentenceList format_unsatisfiable_size(const Record& record,
                                       const finding::SizeUnsatisfiable& finding) {
  using enum finding::SizeUnsatisfiable::Reason;
  const Refusal& refusal = finding.refusal;
  const NodeReport& node = record.nodes[refusal.node_index];
  const Bytes size = refusal.size.value_or(0_B);
  const std::string subject =
      refusal.program.empty() ? "the job" : format_display_name(refusal.program);
  const auto ram = node.machine.ram;
  if (finding.reason == reservation_exceeds_any_limit) {
    return {fmt::format("{} of address space: {} could not reserve {} under {}.",
                        refusal.is_certain ? "Out" : "Probably out", subject, format_bytes(size),
                        format_limit(*refusal.usage)),
            "It reserves more than a limit can allow, and need not use it. Remove pvmem and vmem "
            "from the request, and ask for mem instead."};
  }
  if (finding.reason == exceeds_any_node) {
    return {fmt::format("Impossible size: {} asked for {} at once.", subject,
                        size >= kMaxSize ? "over 1 EiB" : format_bytes(size)),
            fmt::format("{}, so no request would help: check the input, and check the dimensions "
                        "of the array.",
                        size >= 32_TiB || !ram ? "No machine has that"
                                               : "That is over ten times this node's memory")};
  }
  const Bytes held = get_unreclaimable_peak(node.measurement.peaks);
  return {fmt::format("Node too small: {} asked for {} at once{}{}.", subject, format_bytes(size),
                      size <= ram ? " on top of " + format_bytes(held) : "",
                      ram ? fmt::format(", and {} has only {}", format_display_name(node.name),
                                        format_bytes(*ram))
                          : ""),
          "If the size is no mistake, use a larger node, or split the work."};
}

SentenceList format_other_limit(const Record& record, const finding::OtherLimitReached& finding) {
  const auto& text = *std::ranges::find(kOtherLimitTexts, finding.kind, &OtherLimitText::kind);
  std::string cause(text.cause);
  if (const auto heap = finding.java_heap) {
    cause += heap->count() % (1_GiB).count() == 0 ? fmt::format(", -Xmx{}g", heap->count() >> 30)
                                                  : fmt::format(", -Xmx{}m", heap->count() >> 20);
  }
  SentenceList sentences{fmt::format("{} by another limit: {}.",
                                     finding.is_certain ? "Stopped" : "Probably stopped", cause),
                         std::string(text.remedy)};
  if (finding.is_heap_sized_by_limit) {
    sentences.emplace_back(
        "Without -Xmx the heap is at most half of the limit, so a larger one needs a larger "
        "request.");
  } else if (is_job_traced(record)) {
    sentences.emplace_back("No limit of the job's request was reached.");
  } else if (finding.kind == MessageKind::gpu && record.limits.address_space) {
    sentences.emplace_back(
        "If the GPU was not full: CUDA prints the same when pvmem or vmem refuses it address "
        "space, which could not be seen in this run.");
  }
  return sentences;
}

std::string format_reserved_share(const Refusal& refusal) {
  const Bytes rss = refusal.rss.value_or(0_B);
  // A JVM or V8 starts this many by itself.
  constexpr int kMaxRuntimeThreads = 7;
  const int threads = refusal.threads.value_or(1);
  return fmt::format(
      "Of its virtual size, {} was in use and {} only reserved, with {}.{}", format_bytes(rss),
      format_bytes(refusal.usage->used - rss), format_count(threads, "thread"),
      threads > kMaxRuntimeThreads || refusal.has_stalled
          ? " Each thread reserves a stack and buffers, so fewer (OMP_NUM_THREADS) would "
            "need less."
          : "");
}

}  // namespace pbsmem
