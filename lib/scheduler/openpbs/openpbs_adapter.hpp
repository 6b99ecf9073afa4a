// OpenPBS and PBS Professional.
#pragma once

#include "scheduler/adapter.hpp"

namespace pbsmem {

class OpenPbsAdapter final : public SchedulerAdapter {
 public:
  const SchedulerTraits& get_traits() const override;
  ResourceSemantics get_resource_semantics(const Request& request,
                                           const MemoryEnforcement& enforcement,
                                           int node_count) const override;
  std::optional<SchedulerKill> infer_memory_kill(const Record& record) const override;
  std::optional<ResourceLimit> find_limit_source(const Request& request, LimitKind kind,
                                                 Bytes limit) const override;
  std::vector<std::string> find_request_conflicts(
      std::span<const ResourceSetting> settings,
      const MemoryEnforcement& enforcement) const override;
  JobEnvironment build_job_environment(const Request& request) const override;
  std::string query_job_attribute(const Job& job, const std::string& name,
                                  Deadline deadline) const override;

  TerminationCause decode_negative_status(int exit_status) const override;
  LimitPlan plan_scheduler_limits(const Job& job, const MomConfig& mom,
                                  Bytes stack_limit) const override;
  std::string get_job_file_stem(const Job& job) const override;
  void complete_hook_job(Job& job, const Variables& environment) const override;
  void apply_own_attributes(Job& job, const JobAttributes& attributes) const override;
  MemoryEnforcement read_enforcement(const Job& job,
                                     const JobAttributes& attributes) const override;
  void apply_site_status(SiteInfo& site, const SiteStatus& status) const override;
  JobAttributes get_submitted_resources(const JobAttributes& attributes,
                                        std::span<const ResourceSetting> script_settings,
                                        const ArgumentQuery& query_arguments) const override;
  std::vector<std::string> get_default_copy_command() const override;
  std::string read_install_prefix() const override;
};

}  // namespace pbsmem
