#include "policy/allowance.hpp"

namespace pbsmem {

std::optional<Bytes> compute_request_share(const Job& job) {
  const Host* host = job.find_local_host();
  // With unknown cores, the node's fraction of a multi-node request would be a guess.
  if (host == nullptr ||
      (!host->cores && !host->mem && (job.hosts.size() != 1 || !job.request.mem))) {
    return std::nullopt;
  }
  int job_cores = 0;
  for (const Host& other : job.hosts) job_cores += other.cores.value_or(0);
  return compute_reserved_memory(job.request, {.job_cores = job_cores,
                                               .node_count = static_cast<int>(job.hosts.size()),
                                               .node_cores = host->cores,
                                               .node_mem = host->mem});
}

std::optional<Allowance> compute_allowance(const Job& job, const Config& config,
                                           const MachineInfo& machine) {
  const Host* host = job.find_local_host();
  if (config.policy == PolicyMode::off || host == nullptr || host->cores == 0) return std::nullopt;
  const bool kills = config.policy == PolicyMode::kill;
  if (config.policy_basis == PolicyBasis::request) {
    if (const auto share = compute_request_share(job)) return Allowance{*share, true, kills};
  }
  if (!host->cores || !machine.ram_per_core) return std::nullopt;
  // `ram_per_core = auto` only warns.
  return Allowance{std::min(*machine.ram_per_core, kMaxSize / *host->cores) * *host->cores, false,
                   kills && config.ram_per_core.has_value()};
}

}  // namespace pbsmem
