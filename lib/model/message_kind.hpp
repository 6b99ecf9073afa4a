// The meanings of the messages that are searched for in a job's output.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "model/record.hpp"

namespace pbsmem {

/// The most informative first. A LogMatch holds the name.
enum class MessageKind {
  killed_mem,  ///< the scheduler's kills; the size is the scheduler's own figure
  killed_vmem,
  killed_pvmem,
  killed_swap,
  reservation,  ///< a runtime could not reserve address space, and exited
  aborted,      ///< an allocation was refused, and the process exited
  refused,      ///< an allocation was refused; the program may have continued
  java_heap,    ///< from here to `program_limit`: a program's own limits
  matlab_array,
  r_vector_heap,
  node_heap,
  blas_buffers,
  gpu,
  program_limit,
  stack,  ///< from here to `shm`: system limits that no request sets
  locked_memory,
  processes,
  shm,
  thread,   ///< no new thread: no memory for its stack, or too many processes
  library,  ///< a library could not be mapped: no memory, or a noexec mount
  worker,   ///< mclapply's workers failed, and it hides the cause
  hint,     ///< generic wording, of a refusal or of something else
  killed_time,
  fortran_segfault,  ///< Intel Fortran's handler, which exits with status 174
  crashed,           ///< a shell or mpirun reports a segfault that the exit status may hide
  task_failed,       ///< pbsdsh reports a task's non-zero status, and itself exits with 0
  unrelated_error,   ///< an interpreter's last uncaught error is not about memory; has no text
  file_error,        ///< the last line reports a missing or inaccessible file; has no text
};

inline constexpr auto kMessageKindNames = std::to_array<std::string_view>(
    {"killed_mem",   "killed_vmem",   "killed_pvmem",    "killed_swap",
     "reservation",  "aborted",       "refused",         "java_heap",
     "matlab_array", "r_vector_heap", "node_heap",       "blas_buffers",
     "gpu",          "program_limit", "stack",           "locked_memory",
     "processes",    "shm",           "thread",          "library",
     "worker",       "hint",          "killed_time",     "fortran_segfault",
     "crashed",      "task_failed",   "unrelated_error", "file_error"});
static_assert(kMessageKindNames.size() == static_cast<std::size_t>(MessageKind::file_error) + 1);

/// Whether the kind is evidence only against a refusal as the cause of a failure.
constexpr bool is_unrelated_error_kind(std::optional<MessageKind> kind) {
  return kind == MessageKind::unrelated_error || kind == MessageKind::file_error;
}

/// Absent for a kind from a later version.
inline std::optional<MessageKind> get_message_kind(const LogMatch& match) {
  const auto* name = std::ranges::find(kMessageKindNames, match.kind);
  if (name == kMessageKindNames.end()) return std::nullopt;
  return static_cast<MessageKind>(name - kMessageKindNames.begin());
}

}  // namespace pbsmem
