#include "scheduler/exit_status.hpp"

#include <csignal>

#include "scheduler/adapter.hpp"

namespace pbsmem {

DecodedExitStatus decode_exit_status(Scheduler scheduler, int status, bool interactive) {
  constexpr int kShellSignalBase = 128;
  constexpr int kMomSignalBase = 256;
  constexpr int kMaxSignal = 64;
  const SchedulerAdapter& adapter = get_adapter(scheduler);
  if (status < 0) return {adapter.decode_negative_status(status)};
  if (status == 0 || (interactive && adapter.get_traits().kills_interactive_shell &&
                      status == kMomSignalBase + SIGKILL))
    return {};
  for (const int base : {kShellSignalBase, kMomSignalBase}) {
    if (status > base && status <= base + kMaxSignal)
      return {TerminationCause::signalled, status - base};
  }
  return {TerminationCause::failed};
}

}  // namespace pbsmem
