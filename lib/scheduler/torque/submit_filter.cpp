#include "scheduler/submit_filter.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/shell_quote.hpp"
#include "base/text_encoding.hpp"
#include "scheduler/site.hpp"

namespace pbsmem {
namespace {

constexpr const char* kFilterName = "pbsmem-submit-filter";
constexpr const char* kTorqueConfigName = "torque.cfg";

/// qsub refuses every job if its filter fails, so the script works without pbsmem too. It finds the
/// site's filter as qsub would.
constexpr const char* kFilterTemplate = R"(#!/bin/sh
# Written by 'pbsmem install --submit-filter'. Prints the findings of 'pbsmem check', and passes the
# job script on unchanged, to the site's own filter if there is one.
site_filter=$(PATH=/usr/bin:/bin sed -n -e 's/#.*//' -e '/{name}/d' \
  -e '/SUBMITFILTER/{{s/.*SUBMITFILTER[[:blank:]=]*\([^[:blank:]=]*\).*/\1/p;q;}}' {config})
for default_filter in {default_filter} /usr/local/sbin/torque_submitfilter; do
  [ -z "$site_filter" ] && [ -e "$default_filter" ] && site_filter=$default_filter
done
if ! {pbsmem} --version </dev/null >/dev/null 2>&1; then
  [ -z "$site_filter" ] && exec /bin/cat
  exec "$site_filter" "$@"
fi
[ -z "$site_filter" ] && exec {pbsmem} check --submit-filter "$@"
{pbsmem} check --submit-filter "$@" | "$site_filter" "$@"
)";

}  // namespace

const std::string_view kSubmitFilterKey = "SUBMITFILTER";

SubmitFilterPaths get_submit_filter_paths(const std::filesystem::path& directory) {
  return {directory, directory / kFilterName, directory / kTorqueConfigName};
}

SubmitFilterPaths find_submit_filter_paths(const std::filesystem::path& mom_priv) {
  std::vector<std::filesystem::path> candidates;
  if (const char* home = std::getenv("PBS_HOME")) candidates.emplace_back(home);
  for (const auto& path : list_mom_priv_candidates()) candidates.push_back(path.parent_path());
  if (!mom_priv.empty()) candidates = {absolute(mom_priv / "..").lexically_normal()};
  for (const std::filesystem::path& home : candidates) {
    if (path_exists(home / "server_name") || path_exists(home / kTorqueConfigName)) {
      return get_submit_filter_paths(canonical(home));
    }
  }
  throw Error(
      "no Torque directory with a server_name file was found; name it in PBS_HOME. OpenPBS has no "
      "submit filter: see docs/submitting.md");
}

std::string format_submit_filter(const SubmitFilterPaths& paths,
                                 const std::filesystem::path& cli_path) {
  // qsub passes the path to a shell without quotes.
  if (!is_alphanumeric_or_in_set(paths.filter.native(), "/._-+")) {
    throw Error(paths.filter.string() + ": qsub cannot run a filter with this path");
  }
  const auto clients = detect_installation();
  const std::filesystem::path client_directory =
      clients ? clients->client_directory : "/usr/local/bin";
  return fmt::format(
      kFilterTemplate, fmt::arg("name", kFilterName), fmt::arg("config", paths.config.string()),
      fmt::arg("pbsmem", quote_shell_word(cli_path.native())),
      fmt::arg(
          "default_filter",
          quote_shell_word((client_directory.parent_path() / "libexec/qsub_filter").native())));
}

std::string add_submit_filter_line(std::string_view config, const SubmitFilterPaths& paths) {
  // qsub takes the first such line in the file.
  return fmt::format("{} {}\n{}", kSubmitFilterKey, paths.filter.string(),
                     remove_submit_filter_lines(config));
}

std::string remove_submit_filter_lines(std::string_view config) {
  std::string kept_lines;
  while (!config.empty()) {
    const std::string_view line = config.substr(0, std::min(config.find('\n'), config.size()) + 1);
    config.remove_prefix(line.size());
    if (!line.substr(0, line.find('#')).contains(kFilterName)) kept_lines += line;
  }
  return kept_lines;
}

}  // namespace pbsmem
