// What a site enforces and allows, as its scheduler reports it. Absent means unknown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "model/request.hpp"

namespace pbsmem {

/// How the memory resources are enforced on a node.
struct MemoryEnforcement {
  std::optional<bool> cgroup;       ///< Torque built with cgroups, or the pbs_cgroups hook
  std::optional<bool> cgroup_swap;  ///< that cgroup also limits RAM + swap (memsw)
  std::optional<bool> summed_rss;   ///< a job on one node is killed if its summed RSS exceeds mem

  bool operator==(const MemoryEnforcement&) const = default;
};

/// A queue's resources_max or resources_min. `procs` is procct; an absent member is no bound.
struct ResourceBounds {
  Request resources;
  std::optional<int> node_count;
  std::optional<Seconds> walltime;

  bool operator==(const ResourceBounds&) const = default;
};

/// An execution queue. The server's maxima and defaults are merged in.
struct QueueInfo {
  std::string name;
  ResourceBounds maximum;
  ResourceBounds minimum;
  Request defaults;
  /// The -q value by which every user reaches it: its name, or a routing queue's. Empty if it is
  /// disabled, stopped or has an ACL.
  std::string submit_name;

  bool operator==(const QueueInfo&) const = default;
};

struct NodeInfo {
  std::string name;
  std::optional<int> cores;  ///< np or resources_available.ncpus
  std::optional<Bytes> ram;

  bool operator==(const NodeInfo&) const = default;
};

struct SiteInfo {
  MemoryEnforcement enforcement;
  std::vector<QueueInfo> queues;
  std::string default_queue;
  std::vector<NodeInfo> nodes;  ///< in a hook, only the local node
  std::string mail_domain;      ///< "never" disables mail

  /// `default_queue` for an empty name. Null if unknown, as for a routing queue.
  const QueueInfo* find_queue(std::string_view name) const;

  bool operator==(const SiteInfo&) const = default;
};

}  // namespace pbsmem
