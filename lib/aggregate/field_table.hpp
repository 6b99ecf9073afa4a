// Decodes selected members of a JSON object with simdjson, under the names of codec/schema.hpp.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aggregate/json_token.hpp"

namespace pbsmem::summary {

/// What a value should have been, such as "a number". Null if it is valid.
using TypeMismatch = const char*;

struct InvalidField {
  std::string_view name;
  TypeMismatch expected = nullptr;
};

/// The fields of one kind of object. The visited members must outlive the table, and only it may
/// assign to them.
class FieldTable {
 public:
  /// `visit_fields(field)` calls `field(name, member)` for each field. The first invalid value is
  /// stored in `invalid_field`, and decoding continues.
  FieldTable(std::optional<InvalidField>& invalid_field, auto visit_fields)
      : invalid_field_(invalid_field) {
    visit_fields([this](std::string_view name, const auto& member) {
      const std::string key = '"' + std::string(name) + '"';
      fields_.push_back({.key_and_colon = TokenPattern(key + ':'),
                         .key = TokenPattern(key),
                         .name = name,
                         .member = &member});
    });
    for (Field& field : fields_) field.successor = fields_.data();
    object_start_.successor = fields_.data();
  }

  /// Decodes the visited `member` by `decode(value)`. If the field is absent or null, `reset()`
  /// is called in its place.
  void bind_container(const void* member, auto decode, auto reset) {
    bind_field(member, reset).decode_container = decode;
  }

  /// Decodes the field of `visited_member` into `member`, by `kDecode(token, member)`.
  /// `is_text` is whether that reads a JSON string.
  template <auto kDecode, class Type>
  void bind_scalar(const void* visited_member, Type& member, bool is_text) {
    Field& field = bind_field(visited_member, [&member] { member = {}; });
    field.decoded_tokens = kOtherScalarToken;
    field.is_text = is_text;
    field.target = &member;
    field.decode_scalar = [] [[gnu::flatten]] (JsonToken value, void* target) {
      return kDecode(value, *static_cast<Type*>(target));
    };
  }

  /// Takes one pass, whatever fields are absent. Throws simdjson_error for invalid JSON.
  void decode_object(JsonObject object) {
    ValueIterator& iterator = object.*&ObjectAccess::iter;
    assigned_fields_ |= std::exchange(decoded_fields_, 0);
    if (iterator.is_open()) decode_fields(iterator.json_iter());
    reset_fields(decoded_fields_);
  }

  /// Resets the bound members, except those with a bit in `kept_fields`.
  void reset_fields(std::uint64_t kept_fields = 0) {
    for (auto bits = (assigned_fields_ | std::exchange(decoded_fields_, 0)) & ~kept_fields;
         bits != 0; bits &= bits - 1) {
      bound_fields_[std::countr_zero(bits)]->reset();
    }
    assigned_fields_ = kept_fields;
  }

 private:
  /// Compares the start of a token with a text, without a call to memcmp.
  class TokenPattern {
   public:
    TokenPattern() = default;
    explicit TokenPattern(const std::string& text) {
      if (text.size() > sizeof words_) throw std::length_error("field name " + text);
      std::memcpy(&words_, text.data(), text.size());
      std::memset(&masks_, 0xFF, text.size());
    }

    /// simdjson's padding makes the bytes after `token` readable.
    bool matches_token(const void* token) const {
      const auto get_difference = [&](std::size_t index) {
        WordPair words{};
        std::memcpy(&words, static_cast<const char*>(token) + index * sizeof words, sizeof words);
        return (words & masks_[index]) ^ words_[index];
      };
      const WordPair difference = get_difference(0) | get_difference(1);
      return (difference[0] | difference[1]) == 0;
    }

   private:
    using WordPair [[gnu::vector_size(16)]] = std::uint64_t;

    // NOLINTBEGIN(*-avoid-c-arrays): a template argument would lose the attribute.
    WordPair words_[2]{};
    WordPair masks_[2]{};
    // NOLINTEND(*-avoid-c-arrays)
  };

  /// Bits for the first byte of a token.
  static constexpr std::uint8_t kNullToken = 1;
  static constexpr std::uint8_t kOtherScalarToken = 2;
  static constexpr auto kTokenKinds = [] {
    std::array<std::uint8_t, 256> kinds{};
    for (const char c : std::string_view("\"-0123456789ft")) kinds.at(c) = kOtherScalarToken;
    kinds['n'] = kNullToken;
    return kinds;
  }();

  struct alignas(64) Field {
    TokenPattern key_and_colon;
    Field* successor = nullptr;  ///< the field that last followed it; lines rarely differ in that
    std::uint8_t skipped_tokens = kNullToken | kOtherScalarToken;
    std::uint8_t decoded_tokens = 0;  ///< by `decode_scalar`
    bool is_text = false;
    std::uint64_t bit = 0;  ///< 0 unless it is bound
    TypeMismatch (*decode_scalar)(JsonToken, void* target) = nullptr;
    void* target = nullptr;
    TokenPattern key;
    std::function<TypeMismatch(JsonValue&)> decode_container;
    std::function<void()> reset;
    std::string_view name;
    const void* member = nullptr;
  };

  Field& bind_field(const void* member, std::function<void()> reset) {
    Field& field = fields_.at(std::ranges::find(fields_, member, &Field::member) - fields_.begin());
    if (bound_fields_.size() == 64) throw std::length_error("more than 64 bound fields");
    field.reset = std::move(reset);
    field.skipped_tokens = kNullToken;
    field.bit = std::uint64_t{1} << bound_fields_.size();
    assigned_fields_ |= field.bit;
    bound_fields_.push_back(&field);
    return field;
  }

  /// `tokens` is at the first key of an object.
  [[gnu::noinline]] void decode_fields(TokenIterator& tokens) {
    IteratorAccess iterator(tokens, tokens.position() - 1);
    Field* previous = &object_start_;
    for (bool has_field = true; has_field;) {
      previous = decode_predicted_fields(tokens, previous);
      simdjson::ondemand::raw_json_string key;
      check_json_error(iterator.field_key().get(key));
      Field* field = previous->successor;
      if (!field->key.matches_token(key.raw() - 1)) field = find_field(key.raw() - 1);
      check_json_error(iterator.field_value());
      if (field != nullptr) {
        previous = previous->successor = field;
        // Null is the same as absent.
        if (field->bit != 0 && *tokens.peek() != 'n') decode_field(*field, tokens);
      }
      check_json_error(iterator.skip_child());
      check_json_error(iterator.has_next_field().get(has_field));
    }
  }

  /// Most fields are the predicted key, a scalar and a comma, which need no other check. Consumes
  /// such fields and unbound containers, and returns the last one.
  [[gnu::noinline]] Field* decode_predicted_fields(TokenIterator& document_tokens,
                                                   Field* previous) {
    const TokenIterator tokens(document_tokens);
    TokenPosition key = tokens.position();
    for (Field* field = previous->successor; field->key_and_colon.matches_token(tokens.peek(key));
         previous = field, field = field->successor) {
      const std::uint8_t kind = kTokenKinds[*tokens.peek(key + 2)];
      const bool is_before_comma = *tokens.peek(key + 3) == ',';
      if ((kind & field->skipped_tokens) != 0 && is_before_comma) [[likely]] {
        key += 4;
      } else if ((kind & field->decoded_tokens) != 0 && is_before_comma) [[likely]] {
        decoded_fields_ |= field->bit;
        record_mismatch(*field, field->decode_scalar({document_tokens, key + 2}, field->target));
        key += 4;
      } else {
        if (field->bit != 0) break;
        const TokenPosition end = JsonToken(document_tokens, key + 2).find_value_end();
        if (*tokens.peek(end) != ',') break;
        key = end + 1;
      }
    }
    set_token_position(document_tokens, key);
    return previous;
  }

  /// `tokens` is at the value.
  void decode_field(const Field& field, TokenIterator& tokens) {
    decoded_fields_ |= field.bit;
    if (field.decode_scalar == nullptr) {
      ValueAccess value(tokens);
      return record_mismatch(field, field.decode_container(value));
    }
    record_mismatch(field, field.decode_scalar({tokens, tokens.position()}, field.target));
    // skip_child() would take such a string for a key.
    if (field.is_text && *tokens.peek() == '"' && *tokens.peek(1) == ':') {
      throw simdjson::simdjson_error(simdjson::TAPE_ERROR);
    }
  }

  void record_mismatch(const Field& field, TypeMismatch mismatch) {
    if (mismatch != nullptr && !invalid_field_) [[unlikely]]
      invalid_field_ = {field.name, mismatch};
  }

  Field* find_field(const char* key) {
    const auto match = std::ranges::find_if(
        fields_, [key](const Field& field) { return field.key.matches_token(key); });
    return match == fields_.end() ? nullptr : &*match;
  }

  std::vector<Field> fields_;
  std::vector<Field*> bound_fields_;
  Field object_start_;                 ///< precedes the first field
  std::uint64_t decoded_fields_ = 0;   ///< in the current object, or one that threw
  std::uint64_t assigned_fields_ = 0;  ///< other members that may hold a value
  std::optional<InvalidField>& invalid_field_;
};

}  // namespace pbsmem::summary
