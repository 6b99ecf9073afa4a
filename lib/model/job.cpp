#include "model/job.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem {

const Host* Job::find_local_host() const {
  auto found = std::ranges::find(hosts, node, &Host::name);
  if (found == hosts.end()) {
    found = std::ranges::find_if(
        hosts, [this](const Host& host) { return is_same_host(host.name, node); });
  }
  return found == hosts.end() ? nullptr : &*found;
}

std::string Job::get_run_id() const { return run.empty() ? id : id + "+" + run; }

bool is_same_host(std::string_view first, std::string_view second) {
  if (first.size() > second.size()) std::swap(first, second);
  return !first.empty() &&
         convert_to_lower_case(second).starts_with(convert_to_lower_case(first)) &&
         (second.size() == first.size() || second[first.size()] == '.');
}

bool is_job_id(std::string_view text) {
  // Reserves bytes for a suffix in a file name of 255 bytes.
  constexpr std::size_t kMaxIdLength = 240;
  return text.find_first_of("0123456789") == 0 && text.size() <= kMaxIdLength &&
         is_alphanumeric_or_in_set(text, "_-.[]:@");
}

std::string get_file_stem(std::string_view job_id) {
  constexpr std::size_t kMaxStemLength = 64;
  std::string_view number = consume_token(job_id, '.').substr(0, kMaxStemLength);
  if (number.ends_with(']')) number.remove_suffix(1);
  if (number.ends_with('[')) number.remove_suffix(1);
  std::string stem;
  for (const char c : number)
    stem += is_alphanumeric_or_in_set({&c, 1}, "_-") ? c : c == '[' ? '-' : '_';
  return stem.empty() ? "job" : stem;
}

std::string get_array_parent_id(std::string_view job_id) {
  const std::size_t open = job_id.find('[');
  const std::size_t close = job_id.find(']', open);
  std::string parent(job_id);
  return close == std::string_view::npos ? parent : parent.erase(open + 1, close - open - 1);
}

}  // namespace pbsmem
