// A job's attributes, as its job file stores them. Pure.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/job.hpp"

namespace pbsmem {

/// By name; a resource is named as in "Resource_List.pvmem".
using JobAttributes = std::map<std::string, std::string>;

/// Present if the attributes come from the binary form, whose lists are written differently.
inline constexpr const char* kBinaryForm = "(binary)";

/// Reads Torque's XML, or the binary form of OpenPBS and of Torque before 4.5. Nothing if the
/// file is corrupt, truncated or another job's.
std::optional<JobAttributes> parse_job_file(std::string_view content, std::string_view job_id);

/// Completes `job`, as read_job_file describes.
void apply_attributes(Job& job, const JobAttributes& attributes);

/// The functions of model/request.hpp, with the scheduler's word size.
Bytes parse_size(std::string_view text, Scheduler scheduler);
std::optional<Bytes> parse_limit(std::string_view text, Scheduler scheduler);
Request parse_request(std::string_view list, Scheduler scheduler, Request base = {});

/// Like parse_request, but skips an invalid entry: a scheduler's list must not fail a hook.
Request parse_request_ignoring_errors(std::string_view list, Scheduler scheduler,
                                      Request base = {});

/// Splits Variable_List or qsub's -v. With `escaped`, a backslash protects the next character.
/// Without, a comma ends a value only where a NAME= follows.
Variables parse_variable_list(std::string_view list, char separator, bool escaped);

/// Those whose name starts with `prefix`, without it.
JobAttributes select_attributes(const JobAttributes& attributes, const std::string& prefix);

/// Applies resources, by their plain names, over `base`. Skips invalid values.
Request parse_resource_attributes(const JobAttributes& resources, Scheduler scheduler,
                                  Request base = {});

std::optional<mode_t> parse_umask(std::string_view text, int base);

/// "[[[DD:]HH:]MM:]SS[.FRACTION]". The fraction is dropped.
std::optional<std::chrono::seconds> parse_walltime(std::string_view text);

/// A map's value, or empty.
std::string get_attribute(const JobAttributes& attributes, const std::string& name);

}  // namespace pbsmem
