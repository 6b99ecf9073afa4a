// MessagePack, because JSON cannot represent a path that is not UTF-8.
#include "codec/message.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "codec/decoder.hpp"
#include "codec/encoder.hpp"

namespace pbsmem {
namespace {

/// Incremented only for a change that an older reader would misinterpret.
constexpr int kMessageVersion = 1;

void visit_message_fields(schema::Is<MessageEnvelope> auto& message, const auto& field) {
  field("text", message.text);
  field("error", message.error);
  field("only_ids", message.has_only_ids);
  if (!message.has_only_ids) schema::visit_fields(message.checkpoint, field);
}

}  // namespace

std::string encode_message(const MessageEnvelope& message) {
  OrderedJson document{{"version", kMessageVersion}, {"kind", message.kind}};
  Encoder::reserve_members(document);
  visit_message_fields(message, Encoder{document});
  if (message.has_only_ids) {
    document["key"] = message.checkpoint.key;
    document["job"]["id"] = message.checkpoint.job.id;
  }
  std::string bytes;
  OrderedJson::to_msgpack(document, bytes);
  return bytes;
}

MessageEnvelope decode_message(std::string_view bytes) {
  try {
    const Json document = Json::from_msgpack(bytes);
    if (const int version = document.at("version"); version > kMessageVersion) {
      throw Error(fmt::format("message version {} is from a newer pbsmem; expected at most {}",
                              version, kMessageVersion));
    }
    MessageEnvelope message{document.at("kind").get<int>()};
    visit_message_fields(message, Decoder{document});
    if (message.has_only_ids) {
      Decoder{document}("key", message.checkpoint.key);
      Decoder{Decoder::get_member(document, "job")}("id", message.checkpoint.job.id);
    }
    return message;
  } catch (const Json::exception& error) {
    throw Error(fmt::format("invalid message of {} bytes: {}", bytes.size(), error.what()));
  }
}

}  // namespace pbsmem
