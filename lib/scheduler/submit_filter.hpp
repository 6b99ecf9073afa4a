// The files through which qsub runs a submit filter. Only Torque has one.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace pbsmem {

struct SubmitFilterPaths {
  std::filesystem::path directory;
  std::filesystem::path filter;  ///< pbsmem's script
  std::filesystem::path config;  ///< qsub's
};

/// The key of the configuration line that names the filter.
extern const std::string_view kSubmitFilterKey;

SubmitFilterPaths get_submit_filter_paths(const std::filesystem::path& directory);

/// In the parent of `mom_priv` if that is not empty. A submit host need not have a MOM. Throws
/// Error if there is no such directory.
SubmitFilterPaths find_submit_filter_paths(const std::filesystem::path& mom_priv);

/// A script that runs `cli_path`, and then the site's own filter. Throws Error if qsub could not
/// run it.
std::string format_submit_filter(const SubmitFilterPaths& paths,
                                 const std::filesystem::path& cli_path);

/// Both return the new text of the configuration. pbsmem's line precedes any of the site's.
std::string add_submit_filter_line(std::string_view config, const SubmitFilterPaths& paths);
std::string remove_submit_filter_lines(std::string_view config);

}  // namespace pbsmem
