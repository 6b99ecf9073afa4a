#include "scheduler/exit_status.hpp"

#include "support/catch.hpp"

namespace pbsmem {

TEST_CASE("each scheduler has its own table of exit statuses") {
  using enum TerminationCause;
  const std::tuple<int, TerminationCause, TerminationCause> cases[] = {
      {0, success, success},
      {1, failed, failed},
      {128, failed, failed},
      {255, failed, failed},
      {-2, never_started, never_started},
      {-3, never_started, never_started},
      {-4, interrupted, interrupted},
      {-10, memory_kill, never_started},
      {-11, walltime, interrupted},
      {-12, other_limit, interrupted},
      {-14, never_started, interrupted},
      {-16, never_started, never_started},
      {-22, never_started, never_started},
      {-24, never_started, other_limit},
      {-26, never_started, memory_kill},
      {-27, never_started, memory_kill},
      {-28, never_started, other_limit},
      {-29, never_started, walltime}};
  for (const auto& [status, on_torque, on_openpbs] : cases) {
    CAPTURE(status);
    CHECK(decode_exit_status(Scheduler::torque, status).cause == on_torque);
    CHECK(decode_exit_status(Scheduler::openpbs, status).cause == on_openpbs);
    CHECK_FALSE(decode_exit_status(Scheduler::torque, status).signal);
  }
}

TEST_CASE("a signal is reported by the shell or by the MOM") {
  for (const auto& [status, signal] :
       {std::pair{137, 9}, {139, 11}, {265, 9}, {267, 11}, {271, 15}}) {
    CHECK(decode_exit_status(Scheduler::torque, status).cause == TerminationCause::signalled);
    CHECK(decode_exit_status(Scheduler::openpbs, status).signal == signal);
  }
}

TEST_CASE("Torque's 265 for an interactive job is a clean exit") {
  CHECK(decode_exit_status(Scheduler::torque, 265, true).cause == TerminationCause::success);
  CHECK(decode_exit_status(Scheduler::torque, 271, true).cause == TerminationCause::signalled);
  CHECK(decode_exit_status(Scheduler::openpbs, 265, true).cause == TerminationCause::signalled);
}

}  // namespace pbsmem
