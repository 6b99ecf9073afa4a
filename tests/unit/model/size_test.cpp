#include <random>

#include "model/request.hpp"
#include "scheduler/attributes.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"

namespace pbsmem {

TEST_CASE("sizes are read as schedulers and people write them") {
  const std::pair<const char*, Bytes> cases[] = {
      {"1gb", 1_GiB},          {"1GB", 1_GiB},    {"1Gb", 1_GiB},
      {"1g", 1_GiB},           {"1024MB", 1_GiB}, {"1073741824b", 1_GiB},
      {"2048000kb", 2000_MiB}, {"1tb", 1_TiB},    {"1pb", 1024_TiB},
      {"1000", 1000_B},        {"0", 0_B},        {"1.5gb", 1536_MiB},
      {".5G", 512_MiB},        {"2.gb", 2_GiB},   {" 2 GiB ", 2_GiB},
      {"512Mi", 512_MiB},      {"007kb", 7_KiB}};
  for (const auto& [text, size] : cases) {
    CAPTURE(text);
    CHECK(parse_size(text) == size);
  }
}

TEST_CASE("a word is 4 bytes on Torque and 8 on OpenPBS") {
  CHECK(parse_size("100mw", Scheduler::torque) == 400_MiB);
  CHECK(parse_size("1w", Scheduler::torque) == 4_B);
  CHECK(parse_size("100mw", Scheduler::openpbs) == 800_MiB);
}

TEST_CASE("a bad size is refused with its cause") {
  for (const char* text : {"", "gb", ".", "1.2.3gb", "1,5gb", "-2gb", "1e9", "2gbb", "1 000mb"}) {
    CAPTURE(text);
    CHECK(test::capture_error_message([&] {
            parse_size(text);
          }).contains_text("is not a size; expected one such as"));
  }
  for (const char* text : {"8192pb", "9223372036854775808", "99999999999999999999999kb"}) {
    CAPTURE(text);
    CHECK(test::capture_error_message([&] { parse_size(text); }).contains_text("is too large"));
  }
  CHECK(test::capture_error_message([] {
          parse_size("2\u00A0GB");
        }).contains_text("'2?GB' (? is not ASCII"));
}

TEST_CASE("zero and the largest sizes are no limit") {
  for (const char* text : {"0", "0b", "-1", "9223372036854775807b"}) {
    CAPTURE(text);
    CHECK_FALSE(parse_limit(text, Scheduler::torque));
  }
  CHECK(parse_limit("1b", Scheduler::torque) == 1_B);
}

TEST_CASE("a size is written exactly, in qsub's largest unit") {
  CHECK(format_qsub_size(3_GiB) == "3gb");
  CHECK(format_qsub_size(1536_MiB) == "1536mb");
  CHECK(format_qsub_size(1025_B) == "1025b");
  CHECK(format_qsub_size(2048_TiB) == "2048tb");
  CHECK(format_qsub_size(0_B) == "0b");
  std::mt19937_64 random(1);
  for (int round = 0; round < 200; ++round) {
    const Bytes size(static_cast<std::int64_t>((random() % 5000) << (random() % 45)));
    REQUIRE(parse_size(format_qsub_size(size)) == size);
  }
}

}  // namespace pbsmem
