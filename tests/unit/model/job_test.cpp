#include "model/job.hpp"

#include "config/name_pattern.hpp"
#include "support/catch.hpp"

namespace pbsmem {

TEST_CASE("a job id gives a safe file name") {
  const std::pair<const char*, const char*> cases[] = {
      {"4711.head.example.org", "4711"}, {"52[1].head", "52-1"}, {"52[].head", "52"}, {"0", "0"},
      {"1/x y.head", "1_x_y"},           {"../../etc", "job"},   {"", "job"}};
  for (const auto& [id, stem] : cases) CHECK(get_file_stem(id) == stem);
  CHECK(get_file_stem(std::string(300, '1')).size() == 64);
}

TEST_CASE("only what is shaped like a job id is one") {
  for (const char* id : {"0.head", "52[1].head-2.example.org", "123456789012", "7.srv:15001@srv"}) {
    CHECK(is_job_id(id));
  }
  for (const char* id : {"", "-1.head", "all", "1/../2", "1.head\n", "1 2", "1;x"}) {
    CHECK_FALSE(is_job_id(id));
  }
  CHECK_FALSE(is_job_id(std::string(241, '1')));
}

TEST_CASE("array members share a parent, and reruns differ") {
  CHECK(get_array_parent_id("52[17].head") == "52[].head");
  CHECK(get_array_parent_id("52.head") == "52.head");
  CHECK(Job{.id = "1.head", .run = "1799089200"}.get_run_id() == "1.head+1799089200");
  CHECK(Job{.id = "1.head"}.get_run_id() == "1.head");
}

TEST_CASE("a host is known with or without its domain") {
  CHECK(is_same_host("n1", "N1.example.org"));
  CHECK(is_same_host("n1.example.org", "n1"));
  CHECK_FALSE(is_same_host("n1", "n10"));
  CHECK_FALSE(is_same_host("n1.a.org", "n1.b.org"));
  CHECK_FALSE(is_same_host("", ""));

  Job job{.node = "n1.b", .hosts = {{"n1", 1}, {"n1.b", 2}, {"n2.b", 3}}};
  CHECK(job.find_local_host() == &job.hosts[1]);
  job.node = "n2";
  CHECK(job.find_local_host() == &job.hosts[2]);
  job.node = "n3";
  CHECK(job.find_local_host() == nullptr);
}

TEST_CASE("node patterns are shell patterns and host lists") {
  const std::tuple<const char*, const char*, bool> cases[] = {
      {"fat*", "FAT01.example.org", true},
      {"fat?", "fat01", false},
      {"*.ib", "n1.ib", true},
      {"n1.example.org", "n1", true},
      {"n[0-9][0-9]", "n05", true},
      {"n[135]", "n3", true},
      {"n[a-c]1", "nb1", true},
      {"node[01-16]", "node07.example.org", true},
      {"node[01-16]", "node16", true},
      {"node[01-16]", "node17", false},
      {"node[01-16]", "node6", false},
      {"node[1-16]", "node06", false},
      {"node[1-4,7,20-22]", "node21", true},
      {"node[1-4,7,20-22]", "node5", false},
      {"r[1-2]n[01-40]*", "r2n33-ib", true},
      {"r[1-2]n[01-40]", "r3n33", false},
      {"*", "", false}};
  for (const auto& [pattern, node, matches] : cases) {
    CAPTURE(pattern, node);
    CHECK(matches_node_pattern(pattern, node) == matches);
  }
  CHECK_FALSE(matches_name_pattern("Alice", "alice"));
}

}  // namespace pbsmem
