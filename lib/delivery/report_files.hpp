// Writing a record's files: pbsmem-ID.json and the other formats.
#pragma once

#include <set>

#include "delivery/user_task.hpp"
#include "model/record.hpp"

namespace pbsmem {

enum class FileVisibility { visible, hidden };

/// As the job's user. Writes [.]pbsmem-ID.json, or [.]pbsmem-ID.2.json if that exists, and likewise
/// for each of `formats`. Returns the first file's path. Can block, and throws Error.
std::string write_report_files(const Record& record, const std::set<ReportFormat>& formats,
                               const std::filesystem::path& directory,
                               FileVisibility visibility = FileVisibility::visible);

/// As root. Writes the files to the job's local or remote output directory, or else spools the
/// record on this node. Returns their location, for the report.
std::string deliver_report_files(const UserTaskRunner& user_tasks, const Record& record,
                                 const std::set<ReportFormat>& formats, Deadline deadline);

/// As root. Where the text report of a running job will be written; empty if it is unknown.
std::string predict_report_location(const UserTaskRunner& user_tasks, Deadline deadline);

}  // namespace pbsmem
