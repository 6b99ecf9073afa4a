// The state that another process needs to resume a measurement.
#pragma once

#include "base/process_id.hpp"
#include "model/measurement.hpp"

namespace pbsmem {

struct NamedProcess {
  ProcessId id;
  ProcessName name;
};

struct MeasurementSnapshot {
  Measurement measurement;
  Seconds elapsed{};
  std::vector<NamedProcess> processes;
  std::vector<OutputFile> outputs;
  bool complete = false;          ///< nothing was measured after it, as when a sampler is replaced
  int attributed_task_count = 0;  ///< of the tasks that the MOM spawned
};

}  // namespace pbsmem
