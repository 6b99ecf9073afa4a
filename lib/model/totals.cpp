#include "model/totals.hpp"

#include <algorithm>

namespace pbsmem {

void compute_job_totals(Record& record) {
  Peaks total;
  ProcessLimits limits;
  std::optional<Bytes> largest;
  bool bounded = true;
  for (const NodeReport& node : record.nodes) {
    const Peaks& peaks = node.measurement.peaks;
    for (const auto sum :
         {&Peaks::rss, &Peaks::rss_upper, &Peaks::mean_rss, &Peaks::held, &Peaks::swap,
          &Peaks::mapped_file, &Peaks::page_tables, &Peaks::summed_rss, &Peaks::summed_vmem}) {
      if (const auto part = peaks.*sum)
        total.*sum = add_bytes_saturating((total.*sum).value_or(0_B), *part);
    }
    for (const auto most : {&Peaks::process_rss, &Peaks::process_vmem, &Peaks::process_data}) {
      total.*most = std::max(total.*most, peaks.*most);
    }
    for (const auto least : {&ProcessLimits::address_space, &ProcessLimits::data}) {
      const auto limit = node.measurement.limits.*least;
      if (limit && (!(limits.*least) || limit < limits.*least)) limits.*least = limit;
    }
    if (peaks.rss > largest) {
      largest = peaks.rss;
      total.rss_at = peaks.rss_at;
    }
    // Ranks may have run unmeasured on a node that shows no process.
    total.at_least = total.at_least || peaks.at_least || !peaks.rss;
    bounded = bounded && peaks.rss_upper;
  }
  if (!total.rss) total.at_least = false;
  if (!bounded) total.rss_upper.reset();
  record.peaks = total;
  record.limits = limits;
}

}  // namespace pbsmem
