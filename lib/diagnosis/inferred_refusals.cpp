// Refusals on nodes that were not traced: the job's messages, weighed against its limits.

#include <algorithm>

#include "diagnosis/rules.hpp"

namespace pbsmem {
namespace {

/// A limit that may have refused a process.
struct LimitCandidate {
  LimitUsage usage;
  const LogMatch* match = nullptr;  ///< null: there is no message

  std::optional<MessageKind> get_kind() const {
    return match != nullptr ? get_message_kind(*match) : std::nullopt;
  }
  std::optional<Bytes> get_size() const { return match != nullptr ? match->size : std::nullopt; }
};

const ProgramStats* find_program(const Record& record, const LimitUsage& usage) {
  const auto& programs = record.nodes[usage.node_index].measurement.programs;
  const auto program = std::ranges::find(programs, usage.program, &ProgramStats::name);
  return program == programs.end() ? nullptr : &*program;
}

/// Whether a process of this run failed with the message.
bool is_match_cause_of_failure(const Record& record, const LogMatch& match) {
  const bool has_task_crashed = std::ranges::any_of(
      record.nodes, [](const NodeReport& node) { return is_crash_signal(node.task_signal); });
  const bool has_failed = has_job_failed(record) || has_failed_process(record) ||
                          has_task_crashed ||
                          find_log_match(record, MessageKind::task_failed) != nullptr;
  // Without process events, a later command can hide the status.
  if (match.is_fatal) return has_failed || !record.nodes.front().measurement.process_events;
  return has_failed && !match.is_superseded && !is_job_stopped(record);
}

/// Whether what the process had, and the size that it asked for, exceed the limit.
bool exceeds_limit(const Record& record, const LimitUsage& usage, Bytes size) {
  const Measurement& measured = record.nodes[usage.node_index].measurement;
  Bytes used = usage.used;
  // A data segment has no high-water mark; the virtual size has one, and is larger.
  if (usage.is_data_limit)
    used = std::max(used, measured.peaks.process_vmem.value_or(0_B) - 256_MiB);
  // Growth after the last sample is unmeasured: a few more blocks like the refused one, or what a
  // process can touch in that time.
  if (usage.is_data_limit || !measured.process_events) {
    used = add_bytes_saturating(
        used, std::max(multiply_bytes_saturating(size, 2), std::min(256_MiB, usage.limit / 2)));
  }
  // Runtimes print the last, small request of many, and their sizes are rounded.
  return add_bytes_saturating(used, size) > usage.limit.scale_bytes(kNearLimitShare);
}

bool is_message_explained(const Record& record, const LimitCandidate& candidate) {
  const LimitUsage& usage = candidate.usage;
  const auto kind = candidate.get_kind();
  if (kind == MessageKind::worker) return usage.get_share() >= 0.75;
  if (!is_match_cause_of_failure(record, *candidate.match)) return false;
  // A JVM makes several reservations in its first milliseconds, and names only the last.
  if (kind == MessageKind::reservation) return !usage.is_data_limit;
  if (const auto size = candidate.get_size()) return exceeds_limit(record, usage, *size);
  const bool is_near = usage.get_share() >= kNearLimitShare && usage.program != "java";
  if (kind == MessageKind::hint) return is_near;
  // Without a size or a fatal context, the words may be a program's own, or about another limit.
  if (kind == MessageKind::refused && !candidate.match->is_fatal) return usage.get_share() >= 0.5;
  return kind != MessageKind::library || is_near || usage.limit - usage.used < 1_GiB;
}

bool is_usage_at_limit(const LimitUsage& usage) {
  if (usage.program.empty()) return false;
  // A JVM fills any limit, and does not start in a small one.
  if (usage.program == "java") return !usage.is_data_limit && usage.limit < 1_GiB;
  return usage.get_share() >= kNearLimitShare || usage.limit - usage.used < 16_MiB;
}

/// Sets the process that the refusal is attributed to. The largest that was seen is not the refused
/// one if that lived too briefly, or if another command failed.
void attribute_refusal(Refusal& refusal, const Record& record) {
  LimitUsage& usage = *refusal.usage;
  const Measurement& measured = record.nodes[usage.node_index].measurement;
  const auto is_large_enough = [&](Bytes used) {
    return add_bytes_saturating(used, refusal.size.value_or(0_B)) >= usage.limit / 2;
  };
  const auto get_rank = [&](const JobStep& step) {
    return std::tuple(!is_wrapper_program(step.program) && (step.has_failed() || !step.exit_status),
                      is_large_enough(step.peak_vmem.value_or(0_B)), step.start);
  };
  const auto step = std::ranges::max_element(measured.steps, {}, get_rank);
  if (step != measured.steps.end() && std::get<0>(get_rank(*step))) {
    usage.program = step->program;
    usage.used = std::min(usage.used, step->peak_vmem.value_or(usage.used));
    // Without its exit status, only the last command is known to have ended the job.
    const bool is_last = &*step == &measured.steps.back() && has_job_failed(record);
    if (step->has_failed() || is_last || measured.steps.size() == 1) {
      refusal.command = step->command;
      refusal.at = step->end;
    }
  }
  if (!is_wrapper_program(usage.program) || usage.get_share() >= 0.25)
    refusal.program = usage.program;
  // Its last growth may have followed the last sample, and a figure far too low would mislead.
  refusal.is_usage_measured =
      !refusal.program.empty() && is_large_enough(usage.used) && usage.used <= usage.limit;
}

Refusal::Kind get_refusal_kind(const LimitCandidate& candidate) {
  using enum Refusal::Kind;
  if (candidate.match == nullptr) {
    return candidate.usage.limit < kMinStartupLimit ? tiny_limit : silent_crash;
  }
  const auto kind = candidate.get_kind();
  return kind == MessageKind::reservation ? reservation
         : kind == MessageKind::thread    ? thread
         : kind == MessageKind::library   ? library
         : kind == MessageKind::worker    ? worker
                                          : allocation;
}

/// The tracepoints do not report a refused growth of the stack, which is no system call.
bool has_stack_reached_limit(const Record& record, const LimitUsage& usage) {
  const auto failed = find_failed_step(record);
  return failed && failed->node_index == usage.node_index && failed->step.stack_overflow &&
         !usage.is_data_limit && failed->step.peak_vmem >= usage.limit - 1_MiB;
}

/// Ranks print to the first node's log, so each of `matches` is weighed against every node.
std::optional<Refusal> select_refusal(const Record& record,
                                      const std::vector<const LogMatch*>& matches,
                                      const auto& is_acceptable) {
  // A message with a size takes precedence, and then the limit with the least headroom.
  const auto get_rank = [](const LimitCandidate& candidate) {
    const auto size = candidate.get_size();
    return std::tuple(
        size.has_value(), candidate.get_kind() != MessageKind::worker,
        add_bytes_saturating(candidate.usage.used, size.value_or(0_B)) - candidate.usage.limit);
  };
  std::optional<LimitCandidate> best;
  for (const LimitUsage& usage : list_limit_usages(record)) {
    // In a tiny limit the job's shell dies before the sampler can follow it.
    if (is_node_traced(record.nodes[usage.node_index]) && usage.limit >= kMinStartupLimit &&
        !has_stack_reached_limit(record, usage)) {
      continue;
    }
    for (const LogMatch* match : matches) {
      const LimitCandidate candidate{usage, match};
      if ((!best || get_rank(candidate) > get_rank(*best)) && is_acceptable(candidate))
        best = candidate;
    }
  }
  if (!best) return std::nullopt;
  Refusal refusal{.kind = get_refusal_kind(*best),
                  .node_index = best->usage.node_index,
                  .usage = best->usage,
                  .size = best->get_size()};
  refusal.is_certain =
      refusal.kind != Refusal::Kind::worker && refusal.kind != Refusal::Kind::silent_crash;
  attribute_refusal(refusal, record);
  return refusal;
}

std::vector<const LogMatch*> list_refusal_messages(const Record& record) {
  constexpr std::size_t kMaxMessages = 64;
  auto matches = list_log_matches(record);
  std::erase_if(matches, [](const LogMatch* match) { return !is_refusal_message(*match); });
  matches.resize(std::min(matches.size(), kMaxMessages));
  return matches;
}

}  // namespace

std::optional<Refusal> infer_refusal(const Record& record) {
  const auto is_explained = [&record](const LimitCandidate& candidate) {
    return is_message_explained(record, candidate);
  };
  if (auto refusal = select_refusal(record, list_refusal_messages(record), is_explained)) {
    return refusal;
  }
  const auto exit = decode_job_exit(record);
  const bool has_crashed = (exit && is_crash_signal(exit->signal)) || has_segfault_message(record);
  return select_refusal(record, {nullptr}, [&](const LimitCandidate& candidate) {
    const LimitUsage& usage = candidate.usage;
    if (usage.limit < kMinStartupLimit) return has_job_failed(record);
    const ProgramStats* program = find_program(record, usage);
    return is_usage_at_limit(usage) &&
           (has_crashed || is_crash_signal(record.nodes[usage.node_index].task_signal) ||
            (program != nullptr && is_crash_signal(program->signal)));
  });
}

std::optional<Refusal> infer_possible_refusal(const Record& record) {
  if (const LogMatch* match = find_log_match(record, MessageKind::worker)) {
    return select_refusal(record, {match}, [](const LimitCandidate&) { return true; });
  }
  const auto exit = decode_job_exit(record);
  if (!exit || (exit->cause != TerminationCause::failed && !is_crash_signal(exit->signal)))
    return {};
  auto matches = list_refusal_messages(record);
  matches.push_back(nullptr);
  return select_refusal(record, matches, [&record](const LimitCandidate& candidate) {
    if (candidate.match == nullptr) return is_usage_at_limit(candidate.usage);
    if (const auto size = candidate.get_size())
      return exceeds_limit(record, candidate.usage, *size);
    const auto kind = candidate.get_kind();
    return (kind == MessageKind::hint || kind == MessageKind::refused) &&
           !candidate.match->is_superseded;
  });
}

std::optional<Refusal> find_largest_printed_refusal(const Record& record) {
  std::optional<Bytes> size;
  for (const LogMatch* match : list_refusal_messages(record)) {
    if (is_match_cause_of_failure(record, *match)) size = std::max(size, match->size);
  }
  if (!size) return std::nullopt;
  const auto node_index =
      static_cast<std::size_t>(&find_highest_usage_node(record) - record.nodes.data());
  return Refusal{.node_index = node_index, .size = size};
}

}  // namespace pbsmem
