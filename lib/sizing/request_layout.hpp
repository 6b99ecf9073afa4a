// A request as figures that can be edited, and the edits as the user would type them.
#pragma once

#include <string>
#include <vector>

#include "model/record.hpp"

namespace pbsmem {

/// One term of nodes=, select= or -L.
struct ChunkSpec {
  std::string text;  ///< as typed
  Chunk chunk;
  /// The record's nodes that serve it. Where chunks cannot be matched to nodes, all of them.
  std::size_t first_node = 0;
  std::size_t end_node = 0;
};

struct RequestLayout {
  /// If set, mem and vmem are the chunks'; otherwise they are the request's.
  bool has_chunk_sizes = false;
  std::vector<ChunkSpec> chunks;  ///< never empty
  Request request;

  /// The request that the job ran with.
  explicit RequestLayout(const Record& record);

  double count_cores() const;
};

/// The edits that turn the request of `record` into `next`; with `lists_all_sizes`, unchanged
/// sizes too. Sets `next_request`, `changes` and `request`, unless there is no edit.
Recommendation describe_changes(const Record& record, const RequestLayout& previous,
                                const RequestLayout& next, bool lists_all_sizes);

}  // namespace pbsmem
