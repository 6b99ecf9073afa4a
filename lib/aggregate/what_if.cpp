#include "aggregate/what_if.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/file.hpp"
#include "model/record_queries.hpp"
#include "policy/allowance.hpp"

namespace pbsmem::summary {

PolicyScenarios PolicyScenarios::load_file(const std::filesystem::path& path) {
  // ConfigFile::load_file would take a missing file for an empty one.
  const ConfigFile file = ConfigFile::parse_text(read_file(path, 1_MiB), path.native());
  if (!file.get_errors().empty()) {
    throw Error(fmt::format("--what-if: {}", fmt::join(file.get_errors(), "; ")));
  }
  return {path, file};
}

PolicyScenarios::PolicyScenarios(std::string name, const ConfigFile& file)
    : name_(std::move(name)), files_{file} {
  using ScenarioFactors = std::array<double, kScenarioCount - 1>;
  const std::optional<Bytes> configured = get_top_level_config(0).ram_per_core;
  const Bytes base = configured.value_or(1_GiB);
  for (const double factor :
       configured ? ScenarioFactors{0.5, 0.75, 1.5, 2, 4} : ScenarioFactors{1, 2, 4, 8, 16}) {
    const Bytes size = 1_KiB * (multiply_bytes_saturating(base, factor).count() / 1024);
    files_.push_back(file.override_top_level("ram_per_core", format_qsub_size(size)));
  }
}

Config PolicyScenarios::get_top_level_config(std::size_t scenario) const {
  return get_file(scenario).resolve_config({});
}

const PolicySimulator::ScenarioConfigs& PolicySimulator::resolve_configs(const Record& record,
                                                                         const std::string& node) {
  const std::array<const std::string*, 3> names{&node, &record.queue, &record.user};
  std::array<std::size_t, 3> classes{};
  for (std::size_t kind = 0; kind < names.size(); ++kind) {
    const auto [entry, is_new] = classes_by_name_[kind].try_emplace(*names[kind]);
    if (is_new) {
      std::array<std::string_view, 3> name;
      name[kind] = *names[kind];
      const auto matches = scenarios_.get_file(0).match_assignments(name[0], name[1], name[2]);
      entry->second =
          classes_by_matches_.try_emplace(matches, classes_by_matches_.size()).first->second;
    }
    classes[kind] = entry->second;
  }
  const auto [entry, is_new] = configs_by_classes_.try_emplace(classes);
  for (std::size_t scenario = 0; is_new && scenario < kScenarioCount; ++scenario) {
    entry->second[scenario] =
        scenarios_.get_file(scenario).resolve_config(node, record.queue, record.user);
  }
  return entry->second;
}

ScenarioMask PolicySimulator::find_scenarios_with_kill(const Record& record, const NodeReport& node,
                                                       const NodeAllocation& allocation) {
  if (!node.measurement.peaks.rss) return 0;
  // One host represents all the job's other nodes.
  const bool is_single_node = allocation.node_count == 1;
  job_.request = record.request;
  job_.hosts.resize(is_single_node ? 1 : 2);
  job_.hosts[0] = {job_.node, is_single_node && !node.cores ? record.cores : node.cores, node.mem};
  if (!is_single_node) {
    job_.hosts[1].cores =
        std::max(std::max(record.cores.value_or(0), 0) - std::max(node.cores.value_or(0), 0), 0);
  }
  if (job_.hosts[0].cores && job_.hosts[0].cores <= 0) return 0;

  const Bytes used = get_unreclaimable_peak(node.measurement.peaks);
  const ScenarioConfigs& configs = resolve_configs(record, node.name);
  unsigned mask = 0;
  for (std::size_t scenario = 0; scenario < kScenarioCount; ++scenario) {
    const Config& config = configs[scenario];
    if (!config.enabled) continue;
    const auto allowance = compute_allowance(job_, config, {.ram_per_core = config.ram_per_core});
    if (!allowance || !allowance->kills || used <= allowance->size) continue;
    if (!record.walltime || *record.walltime >= config.policy_grace) {
      mask |= 1U << scenario;
    } else if (scenario == 0) {
      mask |= kSparedByGrace;
    }
  }
  return static_cast<ScenarioMask>(mask);
}

}  // namespace pbsmem::summary
