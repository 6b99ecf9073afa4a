#include "lifecycle/record_builder.hpp"

#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "policy/allowance.hpp"

namespace pbsmem {

MachineInfo read_machine_info(const Config& config) {
  utsname system{};
  uname(&system);
  struct sysinfo memory{};
  sysinfo(&memory);
  const Bytes unit(memory.mem_unit);
  const Bytes ram = unit * static_cast<std::int64_t>(memory.totalram);
  // Not get_nprocs, which in some versions of glibc counts only the job's cpuset.
  const int cores = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
  return {.kernel = system.release,
          .cores = cores,
          .ram = ram,
          .swap = unit * static_cast<std::int64_t>(memory.totalswap),
          .ram_per_core = config.policy == PolicyMode::off
                              ? config.ram_per_core
                              : config.ram_per_core.value_or(ram / cores)};
}

std::optional<double> parse_problem_size(std::string_view text) {
  const auto size = parse_number<double>(trim_whitespace(text));
  return size && std::isfinite(*size) && *size > 0 ? size : std::nullopt;
}

RecordBuilder::RecordBuilder(const Job& job, const Config& config, Measurement measurement)
    : record{.scheduler = job.scheduler,
             .version = PBSMEM_VERSION,
             .job_id = job.id,
             .job_name = job.name,
             .user = job.user,
             .group = job.group,
             .queue = job.queue,
             .account = job.account,
             .run_id = job.get_run_id(),
             .interactive = job.interactive,
             .cores = count_requested_cores(job.request),
             .request = job.request,
             .help_text = config.help_text} {
  if (const auto variable = job.variables.find("PBSMEM_SIZE"); variable != job.variables.end()) {
    record.problem_size = parse_problem_size(variable->second);
  }
  int cores = 0;
  for (const Host& host : job.hosts) {
    record.nodes.push_back(
        {.name = host.name, .cores = host.cores, .mem = host.mem, .reported = false});
    cores += host.cores.value_or(0);
  }
  if (cores > 0) record.cores = cores;
  if (job.role == NodeRole::sister) {
    const Host* host = job.find_local_host();
    const auto host_index = host != nullptr ? host - job.hosts.data() : 0;
    if (host_index == 0)
      record.nodes.resize(std::max<std::size_t>(1, job.hosts.size()), {.reported = false});
    node_index = host_index > 0 ? host_index : record.nodes.size();
  }
  if (node_index == record.nodes.size()) record.nodes.push_back({.name = job.node});
  get_local_node().reported = true;
  get_local_node().machine = read_machine_info(config);
  // The ratio leads to advice on ppn, which neither an allowance by request nor an audit warrants.
  auto& ram_per_core = get_local_node().machine.ram_per_core;
  const auto allowance = compute_allowance(job, config, get_local_node().machine);
  if (config.policy == PolicyMode::audit) ram_per_core = config.ram_per_core;
  if (allowance && allowance->by_request) ram_per_core.reset();
  get_local_node().measurement = std::move(measurement);
}

RecordBuilder::RecordBuilder(const Checkpoint& checkpoint, const Config& config)
    : RecordBuilder(checkpoint.job, config, checkpoint.snapshot.measurement) {
  NodeReport& node = get_local_node();
  node.breach = checkpoint.breach;
  // No process lived long enough for its limits to be read.
  const Peaks& peaks = node.measurement.peaks;
  if (peaks.rss && !peaks.process_data) node.measurement.limits = checkpoint.planned_limits;
}

}  // namespace pbsmem
