// Converts an untrusted JSON document to any type of the schema. Private to codec/.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "codec/record_json.hpp"
#include "codec/schema.hpp"

namespace pbsmem {

using Json = nlohmann::json;

/// Throws Error if `text` exceeds `max_size`, is nested too deeply or is not JSON.
Json parse_json(std::string_view text, Bytes max_size);

/// A schema visitor that reads each field from `object`, and ignores unknown members.
struct Decoder {
  static constexpr std::size_t kMaxItemCount = 20'000;
  static constexpr double kMaxSeconds = 1e10;

  static void require_type(bool condition, std::string_view expected) {
    if (!condition) throw Error(fmt::format(": expected {}", expected));
  }

  static std::int64_t get_integer(const Json& json, std::int64_t min, std::int64_t max) {
    // The comparison as a double rejects a number above 2^63 before it wraps.
    if (!json.is_number_integer() || json.get<double>() > static_cast<double>(max) ||
        json.get<std::int64_t>() < min || json.get<std::int64_t>() > max) {
      throw Error(fmt::format(": expected a whole number from {} to {}", min, max));
    }
    return json.get<std::int64_t>();
  }

  static std::string get_string(const Json& json) {
    require_type(json.is_string() || json.is_null(), "text");
    return json.is_null() ? "" : json.get<std::string>();
  }

  static std::size_t get_item_count(const Json& array, std::size_t max_count = kMaxItemCount) {
    require_type(array.is_array() || array.is_null(), "a list");
    if (array.size() > max_count)
      throw Error(fmt::format(": expected at most {} items", max_count));
    return array.size();
  }

  static const Json& get_member(const Json& json, const char* name) {
    static const Json kNull;
    const auto member = json.find(name);
    return member == json.end() ? kNull : *member;
  }

  static void decode_value(const Json& json, std::string& text) { text = get_string(json); }
  static void decode_value(const Json& json, ProcessName& name) {
    name = ProcessName(get_string(json));
  }
  static void decode_value(const Json& json, Variables& variables) {
    require_type(json.is_object() || json.is_null(), "an object");
    for (const auto& item : json.items()) variables[item.key()] = get_string(item.value());
  }
  static void decode_value(const Json& json, Bytes& size) {
    size = Bytes(get_integer(json, 0, kMaxSize.count()));
  }
  static void decode_value(const Json& json, std::int64_t& count) {
    count = get_integer(json, 0, std::int64_t{1} << 40);
  }
  template <std::integral Integer>
    requires(sizeof(Integer) == sizeof(int))
  static void decode_value(const Json& json, Integer& number) {
    using DecodeLimits = std::numeric_limits<Integer>;
    number = static_cast<Integer>(get_integer(json, DecodeLimits::min(), DecodeLimits::max()));
  }
  static void decode_value(const Json& json, double& number) {
    require_type(json.is_number(), "a number");
    number = json.get<double>();
  }
  static void decode_value(const Json& json, bool& flag) {
    if (json.is_null()) return;
    require_type(json.is_boolean(), "true or false");
    flag = json.get<bool>();
  }
  static void decode_value(const Json& json, Seconds& duration) {
    require_type(json.is_number() && std::abs(json.get<double>()) <= kMaxSeconds,
                 "a number of seconds");
    duration = Seconds(json.get<double>());
  }
  static void decode_value(const Json& json, Instant& time) {
    time = Instant(Clock::duration(get_integer(json, 0, Clock::duration::max().count())));
  }
  static void decode_value(const Json& json, WallTime& time) {
    const auto parsed = parse_rfc3339(get_string(json));
    require_type(parsed.has_value(), "a time such as 2027-01-04T18:44:25Z");
    time = parsed.value_or(time);
  }
  static void decode_value(const Json& json, Verdict& verdict) {
    const auto parsed = parse_verdict(get_string(json));
    require_type(parsed.has_value(), "a verdict such as fit or limit_hit");
    verdict = parsed.value_or(verdict);
  }
  static void decode_value(const Json& json, Scheduler& scheduler) {
    const std::string name = get_string(json);
    const auto parsed = parse_scheduler_name(name);
    require_type(name.empty() || parsed, "torque or openpbs");
    scheduler = parsed.value_or(Scheduler{});
  }
  static void decode_value(const Json& json, Accounting& accounting) {
    accounting = get_string(json) == "cgroup" ? Accounting::cgroup : Accounting::processes;
  }
  static void decode_value(const Json& json, Measurement& measurement) {
    if (!json.is_null()) measurement = parse_node_report(get_string(json)).measurement;
  }

  template <class Value>
  static void decode_value(const Json& json, schema::RawNumber<Value> number) {
    if (json.is_null()) return;
    require_type(json.is_number_integer(), "a whole number");
    if constexpr (std::same_as<Value, WallTime>) {
      number.value = WallTime(std::chrono::seconds(json.get<std::int64_t>()));
    } else {
      json.get_to(number.value);
    }
  }

  template <class Value>
  static void decode_value(const Json& json, std::optional<Value>& value) {
    if (!json.is_null()) decode_value(json, value.emplace());
  }

  template <class Item>
  static void decode_value(const Json& json, std::vector<Item>& items) {
    // Only a checkpoint lists processes, and the kernel's pid_max is its only bound.
    const std::size_t item_count =
        get_item_count(json, std::same_as<Item, NamedProcess> ? 1U << 22 : kMaxItemCount);
    for (std::size_t i = 0; i < item_count; ++i) decode_value(json[i], items.emplace_back());
  }

  static void decode_value(const Json& json, std::vector<TimelineRow>& rows) {
    require_type(json.is_object() || json.is_null(), "an object of columns");
    const TimelineRow prototype;
    std::vector<const Json*> columns;
    schema::visit_fields(prototype, [&](const char* name, auto) {
      columns.push_back(&get_member(json, name));
      require_type(get_item_count(*columns.back()) == columns.front()->size(),
                   "columns of one length");
    });
    rows.resize(columns.front()->size());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      auto column = columns.begin();
      schema::visit_fields(rows[i],
                           [&](const char*, auto& value) { decode_value((**column++)[i], value); });
    }
  }

  static void decode_value(const Json& json, schema::HasSchema auto& value) {
    require_type(json.is_object() || json.is_null(), "an object");
    schema::visit_fields(value, Decoder{json});
  }

  /// Prefixes an error with `name`, so that it reads ".nodes.cores: expected ...".
  void operator()(const char* name, auto&& value) const {
    try {
      decode_value(get_member(object, name), value);
    } catch (const Error& error) {
      throw Error(fmt::format(".{}{}", name, error.what()));
    }
  }

  const Json& object;
};

}  // namespace pbsmem
