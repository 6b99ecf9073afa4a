// The sampler's own process attributes.
#pragma once

namespace pbsmem {

/// Resets the groups, affinity and limits inherited from the job whose prologue started the
/// sampler, raises its priority, and exempts it from the OOM killer.
void reset_process_attributes();

/// mlockall(), so that the policy can act while the node thrashes.
void lock_memory();

/// For a helper process: restores the default priority and OOM score.
void drop_sampler_privileges();

}  // namespace pbsmem
