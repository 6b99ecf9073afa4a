// Synthetic records, for tests of the diagnosis and of the report.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "base/text.hpp"
#include "diagnosis/log_matcher.hpp"
#include "model/record.hpp"
#include "render/explanation.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/limits.hpp"

namespace pbsmem::test {

/// A job that ran for an hour on nodes of 16 cores and 64 GiB, under the limits that its request
/// leads to, and exited 0.
class RecordFixture {
 public:
  explicit RecordFixture(const std::string& request, Scheduler scheduler = Scheduler::torque) {
    record_ = {.scheduler = scheduler, .version = "1.0", .job_id = "4711.head", .job_name = "fit"};
    record_.queue = "batch";
    record_.user = "alice";
    record_.exit_status = 0;
    record_.walltime = 1h;
    record_.request = parse_request(request, scheduler);
    record_.cores = count_requested_cores(record_.request).value_or(1);
    const int count = count_requested_nodes(record_.request).value_or(1);
    const LimitPlan plan = plan_limits({.scheduler = scheduler, .request = record_.request}, {});
    for (int i = 0; i < count; ++i) {
      NodeReport& node = record_.nodes.emplace_back();
      node = {.name = fmt::format("n{}", i + 1), .cores = *record_.cores / count};
      if (scheduler == Scheduler::openpbs && record_.request.mem) {
        node.mem = *record_.request.mem / count;
      }
      node.machine = {.kernel = "5.14", .cores = 16, .ram = 64_GiB, .swap = 0_B};
      node.output_read = i == 0;
      node.measurement.process_events = true;
      ProcessLimits& limits = node.measurement.limits;
      if (plan.scheduler_address_space) limits.address_space = plan.scheduler_address_space->size;
      if (plan.address_space_limit) limits.address_space = plan.address_space_limit;
      if (plan.scheduler_data) limits.data = plan.scheduler_data->size;
    }
  }

  /// `copies` processes at once on every node, or on the one that select_node() chose.
  RecordFixture& add_program(const std::string& name, Bytes rss, Bytes vmem = 0_B, int copies = 1) {
    vmem = std::max(vmem, rss);
    return modify_nodes([&](NodeReport& node) {
      node.measurement.programs = {{name, copies, rss, vmem, rss}};
      node.measurement.peaks = {.rss = rss * copies,
                                .rss_at = 30min,
                                .mean_rss = rss * copies / 2,
                                .held = rss * copies,
                                .swap = 0_B,
                                .mapped_file = 0_B,
                                .process_rss = rss,
                                .process_vmem = vmem,
                                .process_data = rss,
                                .summed_rss = rss * copies,
                                .summed_vmem = vmem * copies};
    });
  }
  RecordFixture& select_node(std::size_t node) {
    selected_node_ = node;
    return *this;
  }
  template <class Change>
  RecordFixture& modify_nodes(Change change) {
    for (std::size_t i = 0; i < record_.nodes.size(); ++i) {
      if (selected_node_.value_or(i) == i) change(record_.nodes[i]);
    }
    return *this;
  }
  template <class Value>
  RecordFixture& set_field(auto Peaks::* figure, Value value) {
    return modify_nodes([&](NodeReport& node) { node.measurement.peaks.*figure = value; });
  }
  template <class Value>
  RecordFixture& set_field(auto Measurement::* member, Value value) {
    return modify_nodes([&](NodeReport& node) { node.measurement.*member = value; });
  }
  template <class Value>
  RecordFixture& set_field(auto MachineInfo::* member, Value value) {
    return modify_nodes([&](NodeReport& node) { node.machine.*member = value; });
  }
  template <class Value>
  RecordFixture& set_field(auto NodeReport::* member, Value value) {
    return modify_nodes([&](NodeReport& node) { node.*member = value; });
  }
  template <class Value>
  RecordFixture& set_field(auto Record::* member, const Value& value) {
    record_.*member = value;
    return *this;
  }
  RecordFixture& enable_tracing(const std::vector<AllocationFailure>& failures = {}) {
    return set_field(&Measurement::allocation_failures, failures);
  }
  RecordFixture& drop_node_report() {
    return modify_nodes([](NodeReport& node) { node = {node.name, node.cores, node.mem, false}; });
  }
  RecordFixture& set_program_signal(int signal) {
    return modify_nodes([signal](NodeReport& node) {
      node.measurement.programs.at(0).failed = 1;
      node.measurement.programs.at(0).signal = signal;
    });
  }
  /// `height` takes the time, from 0 to 1.
  template <class Height>
  RecordFixture& set_timeline(Height height, int rows = 120) {
    return modify_nodes([&](NodeReport& node) {
      for (int i = 1; i <= rows; ++i) {
        const Bytes rss = height(1.0 * i / rows);
        node.measurement.timeline.push_back(
            {*record_.walltime * i / rows, rss, 0_B, rss + 200_MiB, 1});
      }
    });
  }
  RecordFixture& set_output(const std::string& output) {
    record_.nodes.front().log_matches = find_log_matches(output + "\n", "fit.e4711");
    return *this;
  }
  RecordFixture& set_exit_status(int status) { return set_field(&Record::exit_status, status); }

  const Record& get_record() const { return record_; }
  Record build_explained_record() const {
    Record record = record_;
    explain_job(record);
    return record;
  }

 private:
  Record record_;
  std::optional<std::size_t> selected_node_;
};

/// The explanation and the notes.
inline std::string join_sentences(const Record& record) {
  std::string text = fmt::to_string(fmt::join(record.explanation, " "));
  for (const Note& note : record.notes) text += " " + note.text;
  return text;
}

inline bool has_text(std::string_view text, std::string_view phrase) {
  return text.contains(phrase);
}

}  // namespace pbsmem::test
