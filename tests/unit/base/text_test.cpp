#include "base/text.hpp"

#include "base/time.hpp"
#include "support/catch.hpp"

namespace pbsmem {

TEST_CASE("users' text stays text") {
  CHECK(sanitize_ascii("a\x1b[2J\nb Größe") == "a?[2J?b Gr??e");
  CHECK(escape_csv("node07") == "node07");
  CHECK(escape_csv("=cmd(\"x\")") == "\"'=cmd(\"\"x\"\")\"");
  CHECK(escape_csv(" @sum") == "\"' @sum\"");
  CHECK(escape_csv("a,b\n") == "\"a,b?\"");
  CHECK(escape_html("<b a='1'>&\"") == "&lt;b a=&#39;1&#39;&gt;&amp;&quot;");
}

TEST_CASE("text is tokenized") {
  CHECK(split_string("a,,b,", ',') == std::vector<std::string_view>{"a", "", "b", ""});
  CHECK(split_string("", ',').empty());
  CHECK(trim_whitespace(" \t a b\r\n") == "a b");
  CHECK(trim_whitespace("  ").empty());
  CHECK(parse_number<int>("-12") == -12);
  CHECK_FALSE(parse_number<int>("12kb"));
}

TEST_CASE("times and sizes are formatted and parsed") {
  const WallTime time{1799085792s};
  CHECK(format_rfc3339(time) == "2027-01-04T18:03:12Z");
  CHECK(parse_rfc3339(format_rfc3339(time)) == time);
  CHECK_FALSE(parse_rfc3339("2027-02-30T00:00:00Z"));
  CHECK(format_hms(100h + 61s) == "100:01:01");
  CHECK(format_count(1234567, "job") == "1,234,567 jobs");
  CHECK(format_integer(-1000) == "-1,000");
  CHECK(format_bytes(305_MiB) == "305 MiB");
  CHECK(format_bytes(1_GiB - 1_B) == "1.0 GiB");
  CHECK(format_bytes(2662_MiB) == "2.6 GiB");
}

}  // namespace pbsmem
