// The binary envelope of checkpoint files, of RPC messages and of the sampler's helper tasks.
#pragma once

#include <string>
#include <string_view>

#include "model/checkpoint.hpp"

namespace pbsmem {

constexpr Bytes kMaxMessageSize = 32_MiB;

struct MessageEnvelope {
  int kind = 0;  ///< each protocol defines its own values
  Checkpoint checkpoint;
  std::string text;
  std::string error;  ///< non-empty in an error reply
  /// Of the checkpoint, only the key and the job's id are serialized.
  bool has_only_ids = false;
};

std::string encode_message(const MessageEnvelope& message);
/// Ignores unknown fields. Throws Error for invalid input or a newer version.
MessageEnvelope decode_message(std::string_view bytes);

}  // namespace pbsmem
