#include "model/site.hpp"

#include <algorithm>

namespace pbsmem {

const QueueInfo* SiteInfo::find_queue(std::string_view name) const {
  const auto queue =
      std::ranges::find(queues, name.empty() ? default_queue : name, &QueueInfo::name);
  return queue == queues.end() ? nullptr : &*queue;
}

}  // namespace pbsmem
