// Mistakes that a job script shows by itself, or against the site's limits. Pure.
#pragma once

#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "model/site.hpp"
#include "scheduler/script.hpp"
#include "submission/finding.hpp"

namespace pbsmem {

/// No shell starts in less.
constexpr Bytes kMinUsableSize = 16_MiB;

/// Misspelt resources, sizes that qsub misreads or refuses, and directives that it ignores.
std::vector<JobFinding> check_directives(const JobScript& script);

/// Lines that cannot be parsed, or that qsub refuses or misreads: spaces, times, counts, and the
/// directives of other schedulers.
std::vector<JobFinding> check_syntax(const JobScript& script, std::string_view script_text);

/// A byte-order mark, other bytes that qsub refuses, and carriage returns at the ends of lines.
std::vector<JobFinding> check_encoding(std::string_view script_text, Scheduler scheduler);

/// A request that contradicts itself, or exceeds the queue, the nodes or the site's RAM per core.
std::vector<JobFinding> check_request(const JobScript& script, const SiteInfo& site,
                                      const Config& config);

/// Each -Xmx in `script_text` that does not fit in the request.
std::vector<JobFinding> check_java_heap(std::string_view script_text, const Job& job);

}  // namespace pbsmem
