// libFuzzer's entry point, for the target that PBSMEM_FUZZ_TARGET names.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <random>
#include <string>

#include "targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace pbsmem::fuzz;
  static const char* const name = std::getenv("PBSMEM_FUZZ_TARGET");
  static const FuzzTarget target = get_targets().at(name != nullptr ? name : "");
  run_target(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

/// Every other mutation swaps a number for an extreme one. Changing bytes seldom does that and
/// leaves the text valid, and the arithmetic behind the parsers is where the faults are.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::array kExtremes{"0",
                                 "1",
                                 "-1",
                                 "null",
                                 "0.001",
                                 "1e300",
                                 "65536",
                                 "1000000",
                                 "2147483647",
                                 "4294967296",
                                 "1099511627776",
                                 "1152921504606846976",
                                 "9223372036854775807"};
  std::minstd_rand random(seed);
  std::string text(data, data + size);
  const std::size_t inside = text.find_first_of(kDigits, random() % (size + 1));
  if (random() % 2 == 0 || inside == text.npos) return LLVMFuzzerMutate(data, size, room);
  const std::size_t begin = text.find_last_not_of(kDigits, inside) + 1;
  const std::size_t end = std::min(text.find_first_not_of(kDigits, inside), size);
  text.replace(begin, end - begin, kExtremes.at(random() % kExtremes.size()));
  return text.copy(reinterpret_cast<char*>(data), room);
}
