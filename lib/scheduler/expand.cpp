#include "scheduler/expand.hpp"

#include <climits>

#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem {
namespace {

/// Removes NAME or {NAME} from what follows a dollar sign.
std::string consume_variable_name(std::string_view& text) {
  if (text.starts_with('{')) {
    if (!text.contains('}')) return "";
    return std::string(consume_token(text, '}').substr(1));
  }
  std::string name;
  for (; !text.empty() && is_alphanumeric_or_in_set(text.substr(0, 1), "_");
       text.remove_prefix(1)) {
    name += text.front();
  }
  return name;
}

}  // namespace

std::optional<std::string> expand_path(std::string_view path, const Job& job,
                                       const std::string& home) {
  Variables variables{
      {"HOME", home}, {"PBS_JOBID", job.id}, {"PBS_JOBNAME", job.name}, {"PBS_QUEUE", job.queue}};
  variables.insert(job.variables.begin(), job.variables.end());
  variables.emplace("PBS_O_WORKDIR", job.workdir);

  std::string result;
  if (path.starts_with("~/")) {
    result = home;
    path.remove_prefix(1);
  }
  char quote = 0;
  while (!path.empty() && result.size() < PATH_MAX) {
    const char c = path.front();
    path.remove_prefix(1);
    if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else if (c == '\\' && quote == 0 && !path.empty()) {
      result += path.front();
      path.remove_prefix(1);
    } else if ((c == '$' || c == '`') && quote != '\'') {
      const auto found = variables.find(consume_variable_name(path));
      if (c == '`' || found == variables.end()) return std::nullopt;
      result += found->second;
    } else {
      result += c;
    }
  }
  return quote == 0 && result.size() < PATH_MAX ? std::optional(result) : std::nullopt;
}

}  // namespace pbsmem
