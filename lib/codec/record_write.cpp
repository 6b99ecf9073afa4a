#include "codec/encoder.hpp"
#include "codec/record_json.hpp"

namespace pbsmem {
namespace {

OrderedJson make_document_header(const Record& record) {
  OrderedJson document{{schema::kFormatKey, kRecordFormat},
                       {schema::kNodeCountKey, record.nodes.size()}};
  Encoder::reserve_members(document);
  return document;
}

}  // namespace

std::string serialize_record(const Record& record) {
  OrderedJson document = make_document_header(record);
  schema::visit_fields(record, Encoder{document});
  return Encoder::dump_json(document, 2) + '\n';
}

std::string serialize_ledger_line(const Record& record, std::size_t node_index) {
  const NodeReport& node = record.nodes.at(node_index);
  OrderedJson line = make_document_header(record);
  const Encoder encoder{line};
  schema::visit_job_fields(record, encoder);
  // The released key order has the role after the node's name.
  encoder(schema::kNodeKey, node.name);
  line[schema::kRoleKey] = node_index == 0 ? schema::kFirstRoleName : schema::kSisterRoleName;
  schema::visit_ledger_node_fields(node, encoder);
  if (node_index == 0) {
    schema::visit_outcome_fields(record, encoder);
  } else {
    schema::visit_outcome_fields(record,
                                 [&](const char* name, const auto&) { line[name] = nullptr; });
  }
  return Encoder::dump_json(line) + '\n';
}

std::string serialize_node_report(const NodeReport& node) {
  return Encoder::dump_json(Encoder::encode_value(node));
}

}  // namespace pbsmem
