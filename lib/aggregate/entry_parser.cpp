#include "aggregate/entry_parser.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "aggregate/block_reader.hpp"
#include "aggregate/field_table.hpp"
#include "aggregate/query.hpp"
#include "base/text.hpp"
#include "codec/schema.hpp"
#include "scheduler/accounting_log.hpp"

namespace pbsmem::summary {
namespace {

static_assert(kEntryPadding >= simdjson::SIMDJSON_PADDING);

constexpr const char* kNotARecord = "not a pbsmem record";

bool matches_type(JsonType type, JsonType expected) {
  // For an invalid token simdjson 3 fails, and simdjson 4 returns json_type::unknown, which is 0.
  if (std::to_underlying(type) == 0) throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
  return type == expected;
}

/// R and jq rewrite a large integer as 3e+09.
[[gnu::noinline]] TypeMismatch decode_real_as_integer(JsonToken value, std::int64_t& number) {
  if (!matches_type(value.get_type(), JsonType::number)) return "a number";
  const double real = value.get_value<double>();
  if (std::abs(real) > 0x1p62) return "in range";
  number = static_cast<std::int64_t>(real);
  return static_cast<double>(number) == real ? nullptr : "a whole number";
}

TypeMismatch decode_integer(JsonToken value, std::int64_t min, std::int64_t max,
                            std::int64_t& number) {
  if (value.get_value<std::int64_t>().get(number) != simdjson::SUCCESS) [[unlikely]] {
    if (const TypeMismatch mismatch = decode_real_as_integer(value, number)) return mismatch;
  }
  return number < min || number > max ? "in range" : nullptr;
}

// Each decodes a value that is not null.

TypeMismatch decode_value(JsonToken value, int& member) {
  constexpr int kMax = std::numeric_limits<int>::max();
  std::int64_t number = 0;
  const TypeMismatch mismatch = decode_integer(value, -kMax, kMax, number);
  member = static_cast<int>(number);
  return mismatch;
}

TypeMismatch decode_value(JsonToken value, Bytes& member) {
  std::int64_t count = 0;
  const TypeMismatch mismatch = decode_integer(value, 0, kMaxSize.count(), count);
  member = Bytes(count);
  return mismatch;
}

TypeMismatch decode_value(JsonToken value, Seconds& member) {
  constexpr Seconds kMaxDuration{1e9};
  if (!matches_type(value.get_type(), JsonType::number)) return "a number";
  member = Seconds(value.get_value<double>().value());
  return member < 0s || member > kMaxDuration ? "in range" : nullptr;
}

TypeMismatch decode_value(JsonToken value, bool& member) {
  if (!matches_type(value.get_type(), JsonType::boolean)) return "true or false";
  member = value.get_value<bool>();
  return nullptr;
}

TypeMismatch decode_value(JsonToken value, std::string& member) {
  if (!matches_type(value.get_type(), JsonType::string)) return "text";
  member.clear();
  member.append(value.get_value<std::string_view>().value());
  return member.size() > kMaxIdSize ? "under 64 KiB" : nullptr;
}

/// `parse` returns an optional.
TypeMismatch decode_string_field(JsonToken value, auto& member, auto parse, TypeMismatch expected) {
  if (!matches_type(value.get_type(), JsonType::string)) return expected;
  const auto parsed = parse(value.get_value<std::string_view>().value());
  if (parsed) member = *parsed;
  return parsed ? nullptr : expected;
}

TypeMismatch decode_value(JsonToken value, WallTime& member) {
  return decode_string_field(value, member, parse_date, "a time");
}

TypeMismatch decode_value(JsonToken value, Verdict& member) {
  return decode_string_field(value, member, parse_verdict, "a verdict");
}

TypeMismatch decode_value(JsonToken value, Scheduler& member) {
  return decode_string_field(value, member, parse_scheduler_name, "a scheduler");
}

TypeMismatch decode_value(JsonToken value, NodeRole& member) {
  const auto parse_role = [](std::string_view name) -> std::optional<NodeRole> {
    if (name == schema::kFirstRoleName) return NodeRole::first;
    return name == schema::kSisterRoleName ? std::optional(NodeRole::sister) : std::nullopt;
  };
  return decode_string_field(value, member, parse_role, "first or sister");
}

template <class Type>
TypeMismatch decode_value(JsonToken value, std::optional<Type>& member) {
  return decode_value(value, member.emplace());
}

FieldTable make_field_table(std::optional<InvalidField>& invalid_field, auto& object) {
  return {invalid_field, [&object](auto&& field) { schema::visit_fields(object, field); }};
}

/// Whether a JSON string encodes it.
template <class Type>
constexpr bool kIsText =
    std::is_enum_v<Type> || std::same_as<Type, std::string> || std::same_as<Type, WallTime>;
template <class Type>
constexpr bool kIsText<std::optional<Type>> = kIsText<Type>;

/// Decodes the field of `visited_member` into `member`.
template <class Type>
void bind_member(FieldTable& table, const void* visited_member, Type& member) {
  constexpr auto kDecode = [](JsonToken value, auto& target) {
    return decode_value(value, target);
  };
  table.bind_scalar<kDecode>(visited_member, member, kIsText<Type>);
}

void bind_members(FieldTable& table, auto&... members) {
  (bind_member(table, &members, members), ...);
}

/// Only the presence of a breach is read.
void bind_breach(FieldTable& table, std::optional<PolicyBreach>& breach) {
  const auto decode_breach = [&breach](JsonValue& value) -> TypeMismatch {
    breach =
        matches_type(value.type(), JsonType::object) ? std::optional(PolicyBreach()) : std::nullopt;
    return nullptr;
  };
  table.bind_container(&breach, decode_breach, [&breach] { breach.reset(); });
}

/// `child_table` has the fields of `member`.
void bind_object(FieldTable& table, const void* member, FieldTable& child_table) {
  const auto decode_object = [&child_table] [[gnu::flatten]] (JsonValue & value) -> TypeMismatch {
    if (!matches_type(value.type(), JsonType::object)) return "an object";
    child_table.decode_object(value.get_object());
    return nullptr;
  };
  table.bind_container(member, decode_object, [&child_table] { child_table.reset_fields(); });
}

/// `element_table` decodes each element into `element`, which is then appended to `list`.
template <class Element>
void bind_list(FieldTable& table, std::vector<Element>& list, FieldTable& element_table,
               const Element& element) {
  const auto decode_list = [&](JsonValue& value) -> TypeMismatch {
    list.clear();
    if (!matches_type(value.type(), JsonType::array)) return "a list";
    for (const JsonObject object : value.get_array()) {
      element_table.decode_object(object);
      list.push_back(element);
    }
    return nullptr;
  };
  table.bind_container(&list, decode_list, [&list] { list.clear(); });
}

/// The scheduler's figures are the whole job's. Dividing them by cores keeps their sum.
void divide_peaks_among_nodes(Record& record) {
  Bytes remainder = record.peaks.rss.value_or(0_B);
  for (NodeReport& node : record.nodes) {
    const double fraction = compute_node_fraction(
        record.request,
        {record.cores, static_cast<int>(record.nodes.size()), node.cores, node.mem});
    Peaks& peaks = node.measurement.peaks;
    if (record.peaks.summed_vmem)
      peaks.summed_vmem = record.peaks.summed_vmem->scale_bytes(fraction);
    if (!record.peaks.rss) continue;
    const Bytes share = &node == &record.nodes.back()
                            ? remainder
                            : std::min(remainder, record.peaks.rss->scale_bytes(fraction));
    peaks.rss = peaks.summed_rss = share;
    remainder -= share;
  }
}

}  // namespace

/// Decodes ledger lines and records into one LedgerEntry, whose strings keep their capacity.
class EntryParser::JsonDecoder {
 public:
  JsonDecoder(LedgerEntry& entry, const Query& query) : entry_(entry) {
    Record& record = entry.record;
    bind_members(root_, format_, node_count_, entry.role, record.job_id, record.user, record.run_id,
                 record.scheduler, record.interactive, record.end_time, record.walltime,
                 record.cores, record.exit_status);
    if (query.needs_field(GroupKey::name)) bind_members(root_, record.job_name);
    if (query.needs_field(GroupKey::group)) bind_members(root_, record.group);
    if (query.needs_field(GroupKey::queue)) bind_members(root_, record.queue);
    if (query.needs_field(GroupKey::account)) bind_members(root_, record.account);
    if (query.needs_size_suggestions() || query.lists_jobs)
      bind_members(root_, record.suggested_request);
    bind_member(root_, &record.verdict, verdict_);
    ledger_node_.bind_fields(root_, query);

    Request& request = record.request;
    bind_members(request_, request.mem, request.pmem, request.vmem, request.pvmem, request.nodes,
                 request.select, request.procs, request.ncpus, request.tasks);
    bind_object(root_, &record.request, request_);
    bind_members(defaults_, defaults_request_.mem, defaults_request_.pmem);
    bind_object(root_, &record.queue_defaults, defaults_);

    MemoryEnforcement& enforcement = record.site.enforcement;
    bind_members(enforcement_, enforcement.cgroup, enforcement.cgroup_swap, enforcement.summed_rss);
    bind_object(root_, &enforcement, enforcement_);

    bind_members(note_fields_, note_.code);
    bind_list(root_, record.notes, note_fields_, note_);

    record_node_.bind_fields(record_node_fields_, query);
    bind_list(root_, record.nodes, record_node_fields_, record_node_.report);
  }

  void decode_entry(std::string_view text) {
    decode_root(text);
    Record& record = entry_.record;
    // Another program's JSON Lines may have a "format" too.
    if (format_ < kRecordFormat || (record.run_id.empty() && record.job_id.empty())) {
      throw Error(kNotARecord);
    }
    if (format_ > kRecordFormat) {
      throw NewerFormatError(fmt::format(
          "format {} is from a newer pbsmem; this one reads format {}", format_, kRecordFormat));
    }
    if (invalid_field_) {
      throw Error(fmt::format("\"{}\" is not {}", invalid_field_->name, invalid_field_->expected));
    }
    if (record.run_id.empty()) throw Error("no \"run_id\"");

    record.verdict = verdict_.value_or(Verdict::unmeasured);
    entry_.has_verdict = verdict_.has_value();
    const bool is_record = ledger_node_.report.name.empty() && !record.nodes.empty();
    entry_.source = is_record ? EntrySource::record : EntrySource::ledger;
    entry_.nodes = is_record ? std::span(record.nodes) : std::span(&ledger_node_.report, 1);
    entry_.node_count = std::max(node_count_, static_cast<int>(entry_.nodes.size()));
  }

 private:
  /// A node's fields are at the root of a ledger line, and in a list in a record.
  struct NodeDecoder {
    explicit NodeDecoder(std::optional<InvalidField>& invalid_field)
        : machine_fields(make_field_table(invalid_field, report.machine)) {}

    void bind_fields(FieldTable& table, const Query& query) {
      Peaks& peaks = report.measurement.peaks;
      bind_breach(table, report.breach);
      bind_members(table, report.name, report.cores, report.mem, peaks.rss, peaks.at_least,
                   peaks.held, peaks.swap, peaks.mapped_file, peaks.process_vmem,
                   peaks.summed_vmem);
      if (query.needs_size_suggestions()) {
        bind_members(table, peaks.rss_upper, peaks.page_tables, peaks.process_rss,
                     peaks.process_data, peaks.summed_rss);
      }
      if (query.is_for_page) {
        MachineInfo& machine = report.machine;
        bind_members(machine_fields, machine.cores, machine.ram, machine.ram_per_core);
        bind_object(table, &machine, machine_fields);
      }
    }

    NodeReport report;
    FieldTable machine_fields;
  };

  /// In the order of a ledger line, and then a record's list of nodes.
  FieldTable make_root_table() {
    const auto visit_fields = [this](auto&& field) {
      field(schema::kFormatKey, format_);
      field(schema::kNodeCountKey, node_count_);
      schema::visit_job_fields(entry_.record, field);
      schema::visit_ledger_node_fields(
          ledger_node_.report, [&](std::string_view name, const auto& member) {
            field(name, member);
            // Only the node's name is text, and the role follows it.
            if constexpr (std::same_as<decltype(member), const std::string&>) {
              field(schema::kRoleKey, entry_.role);
            }
          });
      schema::visit_outcome_fields(entry_.record, field);
      schema::visit_fields(entry_.record, [&](std::string_view name, const auto& member) {
        if constexpr (std::same_as<decltype(member), const std::vector<NodeReport>&>) {
          field(name, member);
        }
      });
    };
    return {invalid_field_, visit_fields};
  }

  void decode_root(std::string_view text) {
    if (text.starts_with('[')) throw Error("an array; pass it through jq -c '.[]'");
    // An accounting record starts as "01/07/2027 04:14:20;E;".
    if (text.size() > 21 && text[2] == '/' && text[19] == ';' && text[21] == ';') {
      throw Error("an accounting record; use --accounting");
    }
    invalid_field_.reset();
    try {
      simdjson::ondemand::document document =
          parser_.iterate(text.data(), text.size(), text.size() + kEntryPadding);
      root_.decode_object(document.get_object());
      // There is a location only if more text follows the object.
      if (document.current_location().error() != simdjson::SUCCESS) return;
    } catch (const simdjson::simdjson_error& error) {
      if (error.error() == simdjson::MEMALLOC) throw std::bad_alloc();
    }
    throw Error(simdjson::validate_utf8(text) ? "torn, or not JSON" : "not UTF-8 text");
  }

  LedgerEntry& entry_;
  simdjson::ondemand::parser parser_;
  std::optional<InvalidField> invalid_field_;
  int format_ = 0;
  int node_count_ = 0;
  std::optional<Verdict> verdict_;
  Note note_;
  Request& defaults_request_ = entry_.record.queue_defaults.emplace();
  NodeDecoder ledger_node_{invalid_field_};
  NodeDecoder record_node_{invalid_field_};
  FieldTable root_ = make_root_table();
  FieldTable request_ = make_field_table(invalid_field_, entry_.record.request);
  FieldTable defaults_ = make_field_table(invalid_field_, defaults_request_);
  FieldTable enforcement_ = make_field_table(invalid_field_, entry_.record.site.enforcement);
  FieldTable note_fields_ = make_field_table(invalid_field_, note_);
  FieldTable record_node_fields_ = make_field_table(invalid_field_, record_node_.report);
};

EntryParser::EntryParser(const Query& query)
    : decoder_(std::make_unique<JsonDecoder>(json_entry_, query)) {}
EntryParser::~EntryParser() = default;

const LedgerEntry& EntryParser::parse_json(std::string_view text) {
  decoder_->decode_entry(text);
  return json_entry_;
}

const LedgerEntry* EntryParser::parse_accounting(std::string_view line) {
  // The log has no encoding, and every output format must be valid UTF-8.
  std::optional<Record> record = simdjson::validate_utf8(line)
                                     ? parse_accounting_record(line)
                                     : parse_accounting_record(sanitize_ascii(line));
  if (!record) return nullptr;
  if (record->run_id.size() > kMaxIdSize) throw Error("the job id is not under 64 KiB");
  divide_peaks_among_nodes(*record);
  accounting_entry_.source = EntrySource::accounting;
  accounting_entry_.node_count = static_cast<int>(record->nodes.size());
  // The log supports no verdict but a kill, a failure, or the absence of a figure.
  accounting_entry_.has_verdict = record->verdict != Verdict::unmeasured || !record->peaks.rss;
  accounting_entry_.record = std::move(*record);
  accounting_entry_.nodes = accounting_entry_.record.nodes;
  return &accounting_entry_;
}

}  // namespace pbsmem::summary
