// Refusals that the kernel reported, and which limit each one ran into.

#include <algorithm>
#include <functional>

#include "diagnosis/rules.hpp"
#include "diagnosis/unrelated_error.hpp"

namespace pbsmem {
namespace {

/// MATLAB and the JVM can take this long from their last message to their exit.
constexpr Seconds kMaxShutdownTime = 30s;
/// More than a failing process touches before it exits: 9 MiB for PyTorch's teardown.
constexpr Bytes kMinGrowth = 32_MiB;
/// The other threads continue until the refused one ends the process.
constexpr Bytes kMinGrowthPerThread = 8_MiB;

/// Whether the job's output shows that a process died of a refusal that by its timing it survived.
bool is_refusal_confirmed_by_output(const Record& record, const AllocationFailure& failure) {
  const bool has_slow_shutdown = failure.program == "java" || failure.program == "MATLAB";
  const bool is_probe = classify_refusal(failure, failure.last_at) == RefusalOutcome::routine;
  const bool has_failed_soon = has_process_failed(failure) && !is_job_stopped(record) &&
                               failure.end <= failure.last_at + kMaxShutdownTime;
  return std::ranges::any_of(list_log_matches(record), [&](const LogMatch* match) {
    const auto kind = get_message_kind(*match);
    // A worker passes its error on, and its parent may wait for the other workers first.
    if (failure.is_worker && !is_probe &&
        (kind == MessageKind::worker || (match->is_fatal && failure.parent_failed_at))) {
      return true;
    }
    // CUDA reports a refused reservation of address space as a lack of GPU memory.
    if (kind == MessageKind::gpu) return has_failed_soon && !failure.is_probe;
    return has_failed_soon && is_refusal_message(*match) && kind != MessageKind::hint &&
           kind != MessageKind::worker && !match->is_superseded &&
           (match->is_fatal || is_probe || has_slow_shutdown);
  });
}

/// Whether at most one process failed among the programs that `is_selected` accepts.
bool is_only_failure(const Record& record, const auto& is_selected) {
  std::int64_t failed_count = 0;
  for (const NodeReport& node : record.nodes) {
    for (const ProgramStats& program : node.measurement.programs) {
      if (is_selected(program.name)) failed_count += std::min<std::int64_t>(program.failed, 2);
    }
  }
  return failed_count <= 1;
}

bool has_grown_after_refusal(const AllocationFailure& failure) {
  return failure.rss_growth >=
         std::max(kMinGrowth,
                  multiply_bytes_saturating(kMinGrowthPerThread, failure.threads.value_or(1)));
}

/// Whether a process that failed right after a refusal had handled it.
bool has_handled_refusal(const Record& record, const AllocationFailure& failure) {
  const auto matches = list_log_matches(record);
  const auto is_current_message = [](const LogMatch* match) {
    return is_refusal_message(*match) && !match->is_superseded;
  };
  // A program may use an unchecked null pointer only after other work.
  if (failure.signal || std::ranges::any_of(matches, is_current_message)) return false;
  // If another process failed too, the error may be that one's.
  if (is_known_interpreter(failure.program) && is_only_failure(record, is_known_interpreter) &&
      find_log_match(record, MessageKind::unrelated_error) != nullptr) {
    return true;
  }
  const auto is_message = [](const LogMatch* match) { return is_refusal_message(*match); };
  // A worker that passed its error on to its parent continues with the next task.
  if (!has_process_failed(failure) || std::ranges::any_of(matches, is_message)) return false;
  return has_grown_after_refusal(failure) ||
         (is_only_failure(record, std::not_fn(is_wrapper_program)) &&
          find_log_match(record, MessageKind::file_error) != nullptr);
}

/// Whether more than its timing shows that a process failed because of the refusal: it said so, or
/// it had no room left under the limit.
bool is_failure_corroborated(const Record& record, const AllocationFailure& failure,
                             const std::optional<LimitUsage>& usage) {
  const bool has_grown = has_grown_after_refusal(failure);
  return (usage && usage->get_share() >= kNearLimitShare && !has_grown) ||
         std::ranges::any_of(list_log_matches(record), [has_grown](const LogMatch* match) {
           return is_refusal_message(*match) &&
                  (match->is_fatal ||
                   (!match->is_superseded && !has_grown && !is_recovery_message(match->line)));
         });
}

/// The limit with the least headroom for the refused size, if any is near enough to explain it.
std::optional<LimitUsage> find_refusing_limit(const Record& record, std::size_t node_index,
                                              const AllocationFailure& failure) {
  const bool has_own_limits = failure.threads.has_value();
  auto usages =
      has_own_limits
          ? list_limit_usages(record, node_index, {failure.address_space_limit, failure.data_limit})
          : list_limit_usages(record);
  const Bytes size = failure.size.value_or(0_B);
  const auto peak_vmem = record.nodes[node_index].measurement.peaks.process_vmem;
  const Bytes max_used = std::max(failure.vmem, peak_vmem).value_or(0_B);
  std::optional<LimitUsage> best;
  for (LimitUsage& usage : usages) {
    if (usage.node_index != node_index ||
        (failure.size &&
         add_bytes_saturating(max_used, size) < usage.limit.scale_bytes(kNearLimitShare))) {
      continue;
    }
    const auto used = usage.is_data_limit && failure.data ? failure.data : failure.vmem;
    usage.used = std::min(used.value_or(0_B), usage.limit);
    usage.program = failure.program;
    // Without a reading of the data segment, it is the limit only if the address space is not.
    const bool is_explained = best && best->used + size > best->limit;
    if (!best || (!is_explained && usage.used - usage.limit > best->used - best->limit))
      best = usage;
  }
  return best;
}

Refusal describe_refusal(const Record& record, std::size_t node_index,
                         const AllocationFailure& failure, RefusalOutcome outcome) {
  Refusal refusal{.kind = failure.is_thread_stack  ? Refusal::Kind::thread
                          : failure.is_reservation ? Refusal::Kind::reservation
                                                   : Refusal::Kind::allocation,
                  .node_index = node_index,
                  .usage = find_refusing_limit(record, node_index, failure),
                  .size = failure.size,
                  .program = failure.program,
                  .command = failure.command,
                  .at = outcome == RefusalOutcome::failed ? failure.last_at : failure.at,
                  .has_stalled = outcome == RefusalOutcome::stalled,
                  .rss = failure.rss,
                  .threads = failure.threads};
  if (auto& usage = refusal.usage) {
    // The process may have freed memory before it was read.
    const Bytes min_used = usage->limit - failure.size.value_or(0_B);
    refusal.is_usage_measured = usage->used >= min_used.scale_bytes(kNearLimitShare) &&
                                (usage->is_data_limit ? failure.data : failure.vmem);
    if (!refusal.is_usage_measured) usage->used = std::max(usage->used, min_used);
  }
  // A process that stopped running may be waiting for something else.
  refusal.is_certain = refusal.has_stalled
                           ? failure.last_at - failure.at >= kMinRetryDuration
                           : is_failure_corroborated(record, failure, refusal.usage);
  return refusal;
}

std::optional<Refusal> find_largest_refusal(const Record& record, bool is_fatal) {
  std::optional<Refusal> largest;
  std::tuple<bool, bool, Bytes> largest_rank;
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const auto& failures = record.nodes[i].measurement.allocation_failures;
    if (!failures) continue;
    for (const AllocationFailure& failure : *failures) {
      RefusalOutcome outcome = classify_refusal(failure, record.walltime.value_or(0s));
      // An idle interpreter in an interactive job is waiting for its user.
      const bool has_retried = failure.last_at - failure.at >= kMinRetryDuration;
      if (outcome == RefusalOutcome::stalled && !has_retried &&
          (record.interactive || !has_job_failed(record))) {
        outcome = RefusalOutcome::survived;
      }
      if (outcome == RefusalOutcome::failed && has_handled_refusal(record, failure)) {
        outcome = failure.is_reservation ? RefusalOutcome::routine : RefusalOutcome::survived;
      }
      if (outcome < RefusalOutcome::stalled && is_refusal_confirmed_by_output(record, failure)) {
        outcome = RefusalOutcome::failed;
      }
      if (is_fatal ? outcome < RefusalOutcome::stalled : outcome != RefusalOutcome::survived)
        continue;
      Refusal refusal = describe_refusal(record, i, failure, outcome);
      const std::tuple rank(
          refusal.usage.has_value(), !failure.is_probe,
          add_bytes_saturating(failure.vmem.value_or(0_B), failure.size.value_or(0_B)));
      if (largest && rank <= largest_rank) continue;
      largest = std::move(refusal);
      largest_rank = rank;
    }
  }
  return largest;
}

}  // namespace

std::optional<Refusal> find_fatal_refusal(const Record& record) {
  return find_largest_refusal(record, true);
}

std::optional<Refusal> find_nonfatal_refusal(const Record& record) {
  auto refusal = find_largest_refusal(record, false);
  // ENOMEM from an mprotect of unmapped pages, or the like, is no shortage.
  const auto ram = refusal ? record.nodes[refusal->node_index].machine.ram : std::nullopt;
  return refusal && (refusal->usage || refusal->size > ram) ? refusal : std::nullopt;
}

}  // namespace pbsmem
