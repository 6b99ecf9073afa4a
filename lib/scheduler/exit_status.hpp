// What a scheduler's exit status means. Pure.
#pragma once

#include <optional>

#include "model/request.hpp"

namespace pbsmem {

enum class TerminationCause {
  success,
  failed,       ///< the script's own non-zero status
  signalled,    ///< 128+n or 256+n; qdel and Torque's multi-node mem kill are both SIGTERM
  memory_kill,  ///< the scheduler's own kill for mem, vmem or pvmem
  walltime,
  other_limit,  ///< cput, ncpus
  interrupted,  ///< rerun, a lost sister, a MOM restart
  never_started,
};

struct DecodedExitStatus {
  TerminationCause cause = TerminationCause::success;
  std::optional<int> signal;
};

/// `interactive` because Torque gives 265 for an interactive shell's clean exit.
DecodedExitStatus decode_exit_status(Scheduler scheduler, int status, bool interactive = false);

}  // namespace pbsmem
