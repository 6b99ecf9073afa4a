// Converts any type of the schema to a JSON document. Private to codec/.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>

#include "codec/schema.hpp"

namespace pbsmem {

using OrderedJson = nlohmann::ordered_json;

/// A schema visitor that adds each field to `object`.
struct Encoder {
  static OrderedJson encode_value(std::integral auto number) { return number; }
  static OrderedJson encode_value(double number) { return number; }
  static OrderedJson encode_value(Seconds duration) { return duration.count(); }
  static OrderedJson encode_value(Instant time) { return time.time_since_epoch().count(); }
  static OrderedJson encode_value(WallTime time) { return format_rfc3339(time); }
  static OrderedJson encode_value(Verdict verdict) { return get_verdict_name(verdict); }
  static OrderedJson encode_value(const ProcessName& name) { return name.get_text(); }
  static OrderedJson encode_value(const Variables& variables) { return variables; }
  static OrderedJson encode_value(const std::string& text) {
    return text.empty() ? OrderedJson() : OrderedJson(text);
  }
  /// Clamped, because the decoder rejects a document that has a size out of range.
  static OrderedJson encode_value(Bytes size) { return std::clamp(size, 0_B, kMaxSize).count(); }
  static OrderedJson encode_value(Accounting accounting) {
    return accounting == Accounting::cgroup ? "cgroup" : "processes";
  }
  static OrderedJson encode_value(Scheduler scheduler) { return get_scheduler_name(scheduler); }

  template <class Value>
  static OrderedJson encode_value(schema::RawNumber<Value> number) {
    if constexpr (schema::Is<Value, WallTime>) {
      return number.value.time_since_epoch().count();
    } else {
      return number.value;
    }
  }

  /// A checkpoint embeds its measurement as the JSON text of a node report.
  static OrderedJson encode_value(const Measurement& measurement) {
    if (measurement == Measurement{}) return {};
    return dump_json(encode_value(NodeReport{.measurement = measurement}));
  }

  template <class Value>
  static OrderedJson encode_value(const std::optional<Value>& value) {
    return value ? encode_value(*value) : OrderedJson();
  }

  template <class Item>
  static OrderedJson encode_value(const std::vector<Item>& items) {
    OrderedJson array = OrderedJson::array();
    for (const Item& item : items) array.push_back(encode_value(item));
    return array;
  }

  /// Column-major: one array for each field.
  static OrderedJson encode_value(const std::vector<TimelineRow>& rows) {
    OrderedJson columns = OrderedJson::object();
    const TimelineRow prototype;
    schema::visit_fields(prototype,
                         [&](const char* name, auto) { columns[name] = OrderedJson::array(); });
    for (const TimelineRow& row : rows) {
      auto column = columns.begin();
      schema::visit_fields(
          row, [&](const char*, auto value) { (column++)->push_back(encode_value(value)); });
    }
    return columns;
  }

  static OrderedJson encode_value(const schema::HasSchema auto& value) {
    std::size_t field_count = 0;
    schema::visit_fields(value, [&field_count](const char*, const auto&) { ++field_count; });
    OrderedJson members = OrderedJson::object();
    reserve_members(members, field_count);
    schema::visit_fields(value, Encoder{members});
    return members;
  }

  /// An ordered_json makes deep copies of its members when it grows. The default suits a document.
  static void reserve_members(OrderedJson& json, std::size_t count = 64) {
    json.get_ref<OrderedJson::object_t&>().reserve(count);
  }

  /// Invalid UTF-8 becomes U+FFFD.
  static std::string dump_json(const OrderedJson& value, int indent = -1) {
    return value.dump(indent, ' ', false, OrderedJson::error_handler_t::replace);
  }

  void operator()(const char* name, const auto& value) const { object[name] = encode_value(value); }

  OrderedJson& object;
};

}  // namespace pbsmem
