#include <fmt/format.h>

#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/decoder.hpp"
#include "codec/record_json.hpp"

namespace pbsmem {
namespace {

constexpr int kMaxDepth = 16;

/// nlohmann/json has no depth limit, and its callback parser is quadratic in an array's length.
void check_nesting_depth(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > kMaxDepth) {
      throw Error(fmt::format("not a pbsmem record: nested over {} deep", kMaxDepth));
    }
  }
}

void check_format_version(const Json& json) {
  const Json& format = Decoder::get_member(json, schema::kFormatKey);
  if (!format.is_number_integer() || format < 1) {
    throw Error("not a pbsmem record: it has no \"format\" number");
  }
  if (format > kRecordFormat) {
    throw Error(fmt::format("a record of format {}, from a newer pbsmem; this one reads format {}",
                            format.dump(), kRecordFormat));
  }
}

void decode_fields(const Json& json, const auto& visit_fields) {
  try {
    visit_fields(Decoder{json});
  } catch (const Error& error) {
    throw Error(fmt::format("invalid record: {}", error.what()));
  }
}

}  // namespace

Json parse_json(std::string_view text, Bytes max_size) {
  if (std::ssize(text) > max_size.count()) {
    throw Error("not a pbsmem record: over " + format_bytes(max_size));
  }
  if (trim_whitespace(text).empty()) throw Error("empty; expected a pbsmem record");
  if (text.substr(0, 4).contains('\0')) {
    throw Error("not JSON: it is binary or UTF-16; a pbsmem record is UTF-8");
  }
  check_nesting_depth(text);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();
    consume_token(cause, ' ');  // the library's error code
    throw Error("not JSON: " + sanitize_ascii(cause.substr(0, 200)));
  }
}

Record parse_record(std::string_view text) {
  const Json json = parse_json(text, kMaxRecordText);
  check_format_version(json);
  if (json.contains(schema::kRoleKey)) {
    throw Error("a ledger line, not a record; 'pbsmem summary' reads it");
  }
  Record record;
  decode_fields(json, [&](const Decoder& decoder) { schema::visit_fields(record, decoder); });
  if (record.nodes.empty()) throw Error("not a pbsmem record: it has no \"nodes\"");
  return record;
}

LedgerLine parse_ledger_line(std::string_view text) {
  const Json json = parse_json(text, kMaxNodeText);
  check_format_version(json);
  const Json& role = Decoder::get_member(json, schema::kRoleKey);
  if (!role.is_string()) throw Error("not a ledger line: it has no \"role\"");
  LedgerLine line{.role = role == schema::kFirstRoleName ? NodeRole::first : NodeRole::sister};
  NodeReport& node = line.record.nodes.emplace_back();
  decode_fields(json, [&](const Decoder& decoder) {
    decoder(schema::kNodeCountKey, line.node_count);
    schema::visit_job_fields(line.record, decoder);
    schema::visit_ledger_node_fields(node, decoder);
    if (line.role == NodeRole::first) schema::visit_outcome_fields(line.record, decoder);
  });
  line.record.peaks = node.measurement.peaks;
  line.record.limits = node.measurement.limits;
  return line;
}

NodeReport parse_node_report(std::string_view text) {
  const Json json = parse_json(text, kMaxNodeText);
  if (!json.contains("heard")) throw Error("not a node report: it has no \"heard\"");
  NodeReport node;
  decode_fields(json, [&](const Decoder& decoder) { schema::visit_fields(node, decoder); });
  return node;
}

}  // namespace pbsmem
