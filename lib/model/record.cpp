#include "model/record.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace pbsmem {
namespace {

constexpr std::array<std::string_view, 9> kVerdictNames{
    "fit",           "asked_too_much", "used_too_much",
    "limit_hit",     "oom_killed",     "scheduler_killed",
    "policy_killed", "failed_other",   "unmeasured"};
static_assert(kVerdictNames.size() == static_cast<std::size_t>(Verdict::unmeasured) + 1);

}  // namespace

std::string_view get_verdict_name(Verdict verdict) {
  return kVerdictNames.at(std::to_underlying(verdict));
}

std::optional<Verdict> parse_verdict(std::string_view name) {
  const auto* found = std::ranges::find(kVerdictNames, name);
  if (found == kVerdictNames.end()) return std::nullopt;
  return static_cast<Verdict>(found - kVerdictNames.begin());
}

}  // namespace pbsmem
