#include "codec/status_json.hpp"

#include "codec/decoder.hpp"
#include "codec/encoder.hpp"

namespace pbsmem {
namespace {

void visit_node_status_fields(schema::Is<NodeStatus> auto& node, const auto& field) {
  field("name", node.name);
  field("ram_bytes", node.ram);
  field("available_bytes", node.available);
  field("swap_used_bytes", node.swap_used);
}

void visit_job_status_fields(schema::Is<JobStatus> auto& job, const auto& field) {
  field("job_id", job.job_id);
  field("job_name", job.job_name);
  field("user", job.user);
  field("queue", job.queue);
  field("node", job.node);
  field("elapsed_s", job.elapsed);
  field("rss_bytes", job.rss);
  field("peak_rss_bytes", job.peak_rss);
  field("swap_bytes", job.swap);
  field("limit", job.nearest_limit);
  field("limit_bytes", job.nearest_limit_size);
  field("limit_used_share", job.limit_used_share);
  field("growth_bytes_per_s", job.growth_per_second);
  field("time_to_limit_s", job.time_to_limit);
  field("command", job.command);
  field("peak_is_lower_bound", job.peak_is_lower_bound);
}

}  // namespace

/// Each job is an array in field order, which spares the sampler an allocation for each key.
/// New fields must therefore go last.
std::string serialize_node_status(const NodeStatus& node) {
  OrderedJson document;
  visit_node_status_fields(node, Encoder{document});
  OrderedJson& rows = document["jobs"] = OrderedJson::array();
  for (const JobStatus& job : node.jobs) {
    OrderedJson& row = rows.emplace_back();
    visit_job_status_fields(job, [&row](const char*, const auto& value) {
      row.push_back(Encoder::encode_value(value));
    });
  }
  return Encoder::dump_json(document);
}

NodeStatus parse_node_status(std::string_view text) {
  const Json document = parse_json(text, kMaxRecordText);
  const Json& rows = Decoder::get_member(document, "jobs");
  try {
    Decoder::require_type(rows.is_array(), "a list of jobs");
    NodeStatus node;
    visit_node_status_fields(node, Decoder{document});
    for (const Json& row : rows) {
      auto cell = row.begin();
      visit_job_status_fields(node.jobs.emplace_back(), [&](const char*, auto& value) {
        if (cell != row.end()) Decoder::decode_value(*cell++, value);
      });
    }
    return node;
  } catch (const Error& error) {
    throw Error(fmt::format("invalid node status{}", error.what()));
  }
}

std::string serialize_job_statuses(const std::vector<NodeStatus>& nodes) {
  OrderedJson jobs = OrderedJson::array();
  for (const NodeStatus& node : nodes) {
    for (const JobStatus& job : node.jobs)
      visit_job_status_fields(job, Encoder{jobs.emplace_back()});
  }
  return Encoder::dump_json(jobs, 2) + '\n';
}

}  // namespace pbsmem
