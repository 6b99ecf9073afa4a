#include "policy/alert.hpp"

#include <cmath>
#include <functional>
#include <random>

#include "support/catch.hpp"

namespace pbsmem {
namespace {

using UsageCurve = std::function<Bytes(int second)>;

/// The status after `duration`, under an allowance of 10,000 MiB.
JobStatus simulate_usage(const UsageCurve& curve, std::chrono::seconds duration) {
  UsageHistory history;
  UsagePoint point;
  for (int second = 0; second <= duration.count(); ++second) {
    const Bytes size = curve(second);
    point = {1s * second, size, size};
    history.add_point(point);
  }
  JobStatus status{.elapsed = duration};
  set_limit_usage(status, {.allowance = 10'000_MiB}, point, history);
  return status;
}

TEST_CASE("the time to the limit is within 20% for steady growth", "[alert]") {
  const auto [step_s, step_mib, duration] = GENERATE(table<int, int, std::chrono::seconds>({
      {1, 100, 4s},
      {1, 50, 100s},
      {2, 100, 21s},
      {5, 100, 63s},
      {60, 100, 1000s},
      {120, 50, 2h},
  }));
  const int step = step_s;
  const Bytes step_size = 1_MiB * step_mib;
  std::mt19937 random(1);
  const JobStatus status = simulate_usage(
      [&](int second) {
        return 1_GiB + step_size * (second / step) + 1_KiB * static_cast<int>(random() % 512);
      },
      duration);
  const double expected = (10'000_MiB - status.limits.at(0).used) / step_size * step;
  CAPTURE(step);
  CHECK(std::abs(status.time_to_limit.value().count() / expected - 1) < 0.2);
}

TEST_CASE("growth that follows a long plateau is projected at its own rate", "[alert]") {
  const JobStatus status =
      simulate_usage([](int second) { return 100_MiB * (10 + std::max(0, second - 3600)); }, 3610s);
  CHECK(status.time_to_limit == 80s);
  CHECK(status.nearest_limit == "allowance");
  CHECK(status.limit_used_share == 0.2);
}

TEST_CASE("there is no time to the limit without steady growth", "[alert]") {
  const UsageCurve curve = GENERATE(values<UsageCurve>({
      [](int) { return 1_GiB; },
      [](int second) { return second == 0 ? 0_B : 1_GiB; },
      [](int second) { return 50_MiB * std::min(second, 60); },
      [](int second) { return 5_GiB - 10_MiB * second; },
      [](int second) { return 500_MiB * (second % 3); },
  }));
  CHECK_FALSE(simulate_usage(curve, 100s).time_to_limit);
}

TEST_CASE("each kind of limit alert is selected once", "[alert]") {
  const auto select_kind = [](const JobStatus& status, std::optional<Seconds> walltime_limit = {},
                              const std::vector<std::string>& sent_kinds = {}) {
    return select_limit_alert(status, walltime_limit, sent_kinds).value_or(LimitAlert{}).kind;
  };
  const auto grow_for = [](std::chrono::seconds duration) {
    return simulate_usage([](int second) { return 20_MiB * second; }, duration);
  };
  CHECK(select_kind(grow_for(20s)).empty());
  CHECK(select_kind(grow_for(100s)) == kProjectedLimitAlert);
  CHECK(select_kind(grow_for(100s), 510s) == kProjectedLimitAlert);
  CHECK(select_kind(grow_for(100s), 490s).empty());
  CHECK(select_kind(grow_for(449s), {}, {"projected_limit"}).empty());
  CHECK(select_kind(grow_for(450s), {}, {"projected_limit"}) == kNearLimitAlert);
  CHECK(select_kind(grow_for(460s), {}, {"near_limit"}).empty());

  JobStatus status{.command = "java", .limits = {{"address_space", 100_MiB, 99_MiB}}};
  CHECK(select_kind(status).empty());
  status.command = "R";
  CHECK(select_kind(status) == kNearLimitAlert);
}

}  // namespace
}  // namespace pbsmem
