// Generates random records for property tests.
#pragma once

#include <random>

#include "codec/schema.hpp"

namespace pbsmem {

/// Fills every schema member with a random value.
struct RandomValueGenerator {
  std::int64_t generate_random_integer(std::int64_t end) {
    return static_cast<std::int64_t>(random() % end);
  }

  void fill_value(bool& flag) { flag = generate_random_integer(2) == 0; }
  void fill_value(int& number) { number = static_cast<int>(generate_random_integer(600)) - 30; }
  void fill_value(std::int64_t& count) { count = generate_random_integer(1'000'000); }
  void fill_value(double& number) {
    number = static_cast<double>(generate_random_integer(1 << 30)) / 997;
  }
  void fill_value(Bytes& size) {
    size = Bytes(generate_random_integer(kMaxSize.count()) >> generate_random_integer(60));
  }
  void fill_value(Seconds& duration) {
    duration = Seconds(static_cast<double>(generate_random_integer(1 << 30)) / 997);
  }
  void fill_value(WallTime& time) {
    time = WallTime(std::chrono::seconds(generate_random_integer(4'000'000'000)));
  }
  void fill_value(Accounting& accounting) {
    accounting = static_cast<Accounting>(generate_random_integer(2));
  }
  void fill_value(Verdict& verdict) { verdict = static_cast<Verdict>(generate_random_integer(9)); }
  void fill_value(Scheduler& scheduler) {
    scheduler = static_cast<Scheduler>(generate_random_integer(2));
  }
  void fill_value(std::string& text) {
    const std::vector<std::string> fragments{"a",  "\"",   "\\", "[[[[[[", "}",
                                             "\n", "\x1b", "ö",  {'\0'}};
    for (auto remaining = generate_random_integer(8); remaining > 0; --remaining)
      text += fragments.at(generate_random_integer(std::ssize(fragments)));
  }
  void fill_value(std::optional<std::string>& text) {
    if (generate_random_integer(2) == 0) fill_value(text.emplace("mem="));
  }
  template <class Value>
  void fill_value(std::optional<Value>& value) {
    if (generate_random_integer(4) != 0) fill_value(value.emplace());
  }
  template <class Item>
  void fill_value(std::vector<Item>& items) {
    for (auto remaining = generate_random_integer(4); remaining > 0; --remaining)
      fill_value(items.emplace_back());
  }
  void fill_value(schema::HasSchema auto& value) { schema::visit_fields(value, *this); }
  void operator()(const char* /*name*/, auto& value) { fill_value(value); }

  std::mt19937_64 random;
};

}  // namespace pbsmem
