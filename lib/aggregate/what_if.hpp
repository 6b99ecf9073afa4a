// Applies a configuration's policy to past jobs, with the policy's own allowance rule.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "config/config.hpp"
#include "model/record.hpp"

namespace pbsmem::summary {

/// Scenario 0 is the file as it is. Each other one has another ram_per_core at its top level.
constexpr std::size_t kScenarioCount = 6;

/// A bit for each scenario.
using ScenarioMask = std::uint8_t;
/// One more bit: in scenario 0 the job exceeds a killing allowance, but ends within the grace.
constexpr ScenarioMask kSparedByGrace = 1U << kScenarioCount;

class PolicyScenarios {
 public:
  /// Throws Error if the file cannot be read or has an invalid line.
  static PolicyScenarios load_file(const std::filesystem::path& path);
  PolicyScenarios(std::string name, const ConfigFile& file);

  const std::string& get_name() const { return name_; }
  const ConfigFile& get_file(std::size_t scenario) const { return files_.at(scenario); }
  /// The settings that apply where no section matches.
  Config get_top_level_config(std::size_t scenario) const;

 private:
  std::string name_;
  std::vector<ConfigFile> files_;
};

/// For one thread: it caches resolved configurations.
class PolicySimulator {
 public:
  explicit PolicySimulator(const PolicyScenarios& scenarios) : scenarios_(scenarios) {}

  /// The scenarios in which the job exceeds a killing allowance on `node`, and outlasts the grace.
  ScenarioMask find_scenarios_with_kill(const Record& record, const NodeReport& node,
                                        const NodeAllocation& allocation);

 private:
  using ScenarioConfigs = std::array<Config, kScenarioCount>;

  const ScenarioConfigs& resolve_configs(const Record& record, const std::string& node);

  const PolicyScenarios& scenarios_;
  /// For nodes, queues and users: names that match the same sections have the same class.
  std::array<std::unordered_map<std::string, std::size_t>, 3> classes_by_name_;
  std::map<std::vector<bool>, std::size_t> classes_by_matches_;
  std::map<std::array<std::size_t, 3>, ScenarioConfigs> configs_by_classes_;
  Job job_{.node = "local"};
};

}  // namespace pbsmem::summary
