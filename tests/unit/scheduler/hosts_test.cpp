#include "scheduler/hosts.hpp"

#include "scheduler/attributes.hpp"
#include "support/catch.hpp"

namespace pbsmem {

using HostVector = std::vector<Host>;

TEST_CASE("a node file has a line for each core") {
  CHECK(parse_node_file("b\nb\na\nb\n\n") == HostVector{{"b", 3}, {"a", 1}});
  CHECK(parse_node_file("n1\nn10\nn1") == HostVector{{"n1", 2}, {"n10", 1}});
  CHECK(parse_node_file("").empty());
}

TEST_CASE("exec_host has ranges from Torque 5 on, and single slots before") {
  CHECK(parse_exec_host("node2/0-1+node1/5-6") == HostVector{{"node2", 2}, {"node1", 2}});
  CHECK(parse_exec_host("a/0-1,4,8-11+b/5+a/2") == HostVector{{"a", 8}, {"b", 1}});
  CHECK(parse_exec_host("a/3+a/2+a/1+b/0") == HostVector{{"a", 3}, {"b", 1}});
  CHECK(parse_exec_host("a/5-2+b+c/x+c/1") == HostVector{{"a"}, {"b"}, {"c"}});
  CHECK(parse_exec_host("").empty());
}

TEST_CASE("OpenPBS's chunks and vnodes are summed for each host") {
  CHECK(parse_exec_vnode("a.org:15002/0*2+b.org:15002/0*3+a.org:15002/1",
                         "(a:ncpus=2:mem=1048576kb)+(b[0]:ncpus=1:vmem=2gb+b[1]:ncpus=2:mem=1gb)+("
                         "a:ncpus=1:mem=1gb)") ==
        HostVector{{"a.org", 3, 2_GiB}, {"b.org", 3, 1_GiB, 2_GiB}});
  CHECK(parse_exec_vnode("a:15002/0", "") == HostVector{{"a"}});
}

TEST_CASE("Torque books one slot for ncpus, but the job has them all") {
  Job job{.request = {.ncpus = 8}};
  apply_attributes(job, {{"exec_host", "a/0"}});
  CHECK(job.hosts == HostVector{{"a", 8}});
}

TEST_CASE("a sister finds the name that the scheduler has for it") {
  const HostVector three{{"a-ib", 1}, {"b-ib", 1}, {"c", 1}};
  const std::tuple<const char*, std::optional<int>, HostVector, const char*> cases[] = {
      {"c.example.org", {}, three, "c"},
      {"c", 1, three, "c"},
      {"b", 1, three, "b-ib"},
      {"b", {}, {{"a-ib", 1}, {"b-ib", 1}}, "b-ib"},
      {"b", 7, three, "b"},
      {"b", 1, {{"a", 1}}, "b"}};
  for (const auto& [own_name, index, hosts, name] : cases) {
    Job job{.role = NodeRole::sister, .node = own_name, .node_index = index};
    assign_hosts(job, hosts);
    CHECK(job.node == name);
  }
}

}  // namespace pbsmem
