// Random access to the tokens of simdjson's On Demand front end.
//
// That front end is compiled for baseline x86-64. Its first stage, which scans every byte, selects
// a SIMD kernel at run time.
#pragma once

#include <simdjson.h>

namespace pbsmem::summary {

using JsonValue = simdjson::ondemand::value;
using JsonObject = simdjson::ondemand::object;
using JsonType = simdjson::ondemand::json_type;
using TokenIterator = simdjson::ondemand::json_iterator;
using TokenPosition = simdjson::ondemand::token_position;
using ValueIterator = simdjson::ondemand::value_iterator;

// These expose the iterators on which simdjson's own object_iterator is built. That wrapper copies
// its result through the stack for each field, which triples the time of a pass.
struct ObjectAccess : JsonObject {
  using JsonObject::iter;
};
struct TokenAccess : TokenIterator {
  using TokenIterator::token;
};
struct IteratorAccess : ValueIterator {
  IteratorAccess(TokenIterator& tokens, TokenPosition start)
      : ValueIterator(&tokens, tokens.depth(), start) {}
};
struct ValueAccess : JsonValue {
  /// The value at the position of `tokens`.
  explicit ValueAccess(TokenIterator& tokens)
      : JsonValue(IteratorAccess(tokens, tokens.position())) {}
};

inline void set_token_position(TokenIterator& tokens, TokenPosition position) {
  (tokens.*&TokenAccess::token).set_position(position);
}

inline void check_json_error(simdjson::error_code error) {
  if (error != simdjson::SUCCESS) [[unlikely]]
    throw simdjson::simdjson_error(error);
}

/// Reads a value without advancing the document's iterator, so the caller's position can stay in a
/// register.
class JsonToken {
 public:
  JsonToken(const TokenIterator& tokens, TokenPosition position)
      : tokens_(&tokens), position_(position) {}

  /// As JsonValue::type() and JsonValue::get(). A string is valid until the next one is read.
  simdjson::simdjson_result<JsonType> get_type() const {
    TokenIterator tokens = copy_iterator();
    return ValueAccess(tokens).type();
  }
  template <class Type>
  simdjson::simdjson_result<Type> get_value() const {
    TokenIterator tokens = copy_iterator();
    return ValueAccess(tokens).get<Type>();
  }

  /// The position after the value that starts here. Throws simdjson_error if it is not closed.
  [[gnu::noinline, gnu::flatten]] TokenPosition find_value_end() const {
    TokenIterator tokens = copy_iterator();
    check_json_error(tokens.skip_child(tokens.depth() - 1));
    return tokens.position();
  }

 private:
  TokenIterator copy_iterator() const {
    TokenIterator tokens(*tokens_);
    set_token_position(tokens, position_);
    tokens.descend_to(tokens.depth() + 1);
    return tokens;
  }

  const TokenIterator* tokens_;
  TokenPosition position_;
};

}  // namespace pbsmem::summary
