#include "scheduler/job_file.hpp"

#include <array>
#include <cstring>

#include "captures.hpp"
#include "scheduler/attributes.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

Job read_captured_job(const std::string& file, Job job) {
  job.scheduler = file.starts_with("torque") ? Scheduler::torque : Scheduler::openpbs;
  job.job_file = test::get_capture_path(file + ".JB");
  REQUIRE(read_job_file(job, Clock::now()));
  return job;
}

/// One struct svrattrl as Torque 2.5 to 4.2 save it on a 64-bit machine.
std::string serialize_attribute(const std::string& name, const std::string& resource,
                                const std::string& value, std::optional<int> total = {}) {
  const std::string pointers(64, '\x7F');
  const auto get_field_size = [](const std::string& text) {
    return text.empty() ? 0 : static_cast<int>(text.size()) + 1;
  };
  const std::string data = name + '\0' + (resource.empty() ? "" : resource + '\0') + value + '\0';
  const std::array<int, 6> sizes{total.value_or(static_cast<int>(64 + 24 + data.size())),
                                 get_field_size(name), get_field_size(resource),
                                 get_field_size(value)};
  return pointers + std::string(reinterpret_cast<const char*>(sizes.data()), sizeof sizes) + data;
}

}  // namespace

TEST_CASE("Torque's job file completes the job") {
  const Job job = read_captured_job("torque/ppn4.1.head.node1.epilogue", {.id = "1.head"});
  CHECK(std::vector{job.name, job.group, job.queue, job.account, job.owner, job.workdir,
                    job.output_path, job.error_path} ==
        std::vector<std::string>{"ppn4", "alice", "batch", "proj1", "alice@head", "/home/alice",
                                 "head:/home/alice/ppn4.o1", "head:/home/alice/ppn4.e1"});
  CHECK(job.request == Request{.mem = 3_GiB, .pvmem = 1_GiB, .nodes = "1:ppn=4"});
  CHECK(job.hosts == std::vector<Host>{{"node1", 4}});
  CHECK(job.variables.at("FOO") == "a<b&c");
  CHECK_FALSE(job.interactive);
  CHECK_FALSE(job.umask);

  CHECK(read_captured_job("torque/oddname.63.head.node1.epilogue", {.id = "63.head"}).name ==
        "A<&>,=%s");
  CHECK(read_captured_job("torque/ovar.58.head.node1.epilogue", {.id = "58.head"}).umask == 027U);
  CHECK(read_captured_job("torque/joe.53.head.node1.epilogue", {.id = "53.head"}).join == "oe");
  CHECK(read_captured_job("torque/jbwait.68-12.head.node1.epilogue", {.id = "68[12].head"}).name ==
        "jbwait-12");
}

TEST_CASE("a run has one id on every node, from prologue to epilogue") {
  for (const std::string file : {"node2.prologue", "node2.epilogue", "node1.epilogue.parallel"}) {
    CHECK(read_captured_job("torque/two.3.head." + file, {.id = "3.head"}).get_run_id() ==
          "3.head+1799085792");
  }
}

TEST_CASE("the job file gives each node's cores and memory") {
  CHECK(read_captured_job("torque/procs4.2.head.node1.epilogue", {.id = "2.head"}).hosts ==
        std::vector<Host>{{"node1", 4}});
  CHECK(read_captured_job("torque/order.74.head.node2.epilogue.parallel",
                          {.role = NodeRole::sister, .id = "74.head"})
            .hosts == std::vector<Host>{{"node1", 1}, {"node2", 3}});
  const Job tasks = read_captured_job("torque/lsyntax.88.head.node1.epilogue", {.id = "88.head"});
  CHECK(tasks.request == Request{.mem = 2_GiB, .vmem = 4_GiB, .procs = 4, .tasks = 2});
  CHECK(tasks.hosts == std::vector<Host>{{"node1", 4, 2_GiB, 4_GiB}});
  CHECK(
      read_captured_job("openpbs/forged.n2", {.role = NodeRole::sister, .id = "7.pbssrv"}).hosts ==
      std::vector<Host>{{"n1", 2, 1_GiB}, {"n2", 2, 500_MiB}});
}

TEST_CASE("an output path that the MOM rewrites later is kept") {
  const Job job = read_captured_job("torque/inter.82.head.node1.epilogue",
                                    {.id = "82.head", .output_path = "head:/w/inter.o82"});
  CHECK(job.interactive);
  CHECK(job.output_path == "head:/w/inter.o82");
}

TEST_CASE("a newline in a variable forges no attribute") {
  // qsub got NL=a, "queue = gold" and "Resource_List.pvmem = 99gb" on three lines.
  const Job job = read_captured_job("openpbs/forged.n1", {.id = "7.pbssrv"});
  CHECK(job.variables.at("NL") == "a\nqueue = gold\nResource_List.pvmem = 99gb");
  CHECK(job.variables.at("CM") == "x,y");
  CHECK(job.queue == "workq");
  CHECK(job.request.pvmem == 1_GiB);
  CHECK(job.request.mem == 1524_MiB);
  CHECK(job.request.select == "1:ncpus=2:mem=1gb:vnode=n1+2:ncpus=1:mem=250mb:vnode=n2");
  CHECK(job.umask == 027U);
}

TEST_CASE("the binary job file of an old Torque is read") {
  const std::string content =
      std::string(40, '\0') + "9.head" + std::string(2000, '\0') +
      serialize_attribute("Job_Name", "", "old") + serialize_attribute("queue", "", "batch") +
      serialize_attribute("exec_host", "", "a/1+a/0+b/0") +
      serialize_attribute("Resource_List", "pvmem", "2gb") +
      serialize_attribute("Variable_List", "", "PBS_O_WORKDIR=/w,1\nNL=a\\\nqueue=gold") +
      serialize_attribute("", "", "", -711);
  const auto attributes = parse_job_file(content, "9.head");
  REQUIRE(attributes);
  Job job;
  apply_attributes(job, *attributes);
  CHECK(job.queue == "batch");
  CHECK(job.request.pvmem == 2_GiB);
  CHECK(job.hosts == std::vector<Host>{{"a", 2}, {"b", 1}});
  CHECK(job.variables == Variables{{"PBS_O_WORKDIR", "/w,1"}, {"NL", "a\nqueue=gold"}});
}

TEST_CASE("a comma in Torque's variable list ends a value only before a name") {
  CHECK(parse_variable_list("A=1,2,B=/x,/y=z,C=", ',', false) ==
        Variables{{"A", "1,2"}, {"B", "/x,/y=z"}, {"C", ""}});
}

TEST_CASE("a missing, half-written or foreign job file changes nothing") {
  for (const auto& [file, id] : {std::pair{"torque/ppn4.1.head.node1.epilogue.JB", "1.head"},
                                 {"openpbs/forged.n1.JB", "7.pbssrv"}}) {
    const std::string content = test::read_capture(file);
    CHECK_FALSE(parse_job_file(content, "99.other"));
    for (std::size_t size = 0; size + 100 < content.size(); size += 37) {
      REQUIRE_FALSE(parse_job_file(content.substr(0, size), id));
    }
  }
  const test::TemporaryFileTree tree;
  Job job{.id = "1.head", .queue = "batch", .job_file = tree / "1.head.JB"};
  CHECK_FALSE(read_job_file(job, Clock::now()));
  CHECK(job.queue == "batch");
}

TEST_CASE("task files name the sessions of running tasks") {
  std::string one_ended = test::read_capture("torque/tm.node2.TK");
  one_ended[3 * 1136 + 1060] = 2;
  const test::TemporaryFileTree tree(
      {{"first.TK", test::read_capture("torque/tm.node1.TK")},
       {"sister.TK", test::read_capture("torque/tm.node2.TK")},
       {"ended.TK", one_ended},
       {"openpbs.TK/40000001", test::read_capture("openpbs/forged.n2.task")}});
  const std::tuple<std::string, const char*, std::vector<pid_t>> cases[] = {
      {"first", "79.head", {1134, 1161}}, {"sister", "79.head", {228, 229}},
      {"ended", "79.head", {229}},        {"first", "7.head", {}},
      {"missing", "79.head", {}},         {"openpbs", "7.pbssrv", {81}}};
  for (const auto& [name, id, sessions] : cases) {
    CAPTURE(name);
    CHECK(read_task_sessions({.id = id, .job_file = tree / (name + ".JB")}) == sessions);
  }
}

TEST_CASE("task files count the spawned tasks, and not the shell") {
  const test::TemporaryFileTree tree({{"first.TK", test::read_capture("torque/tm.node1.TK")},
                                      {"sister.TK", test::read_capture("torque/tm.node2.TK")}});
  CHECK(count_spawned_tasks({.id = "79.head", .job_file = tree / "first.JB"}) == 1);
  CHECK(count_spawned_tasks({.id = "79.head", .job_file = tree / "sister.JB"}) == 2);
}

TEST_CASE("task files tell of a spawned task's crash") {
  const std::tuple<int, int, std::optional<int>> cases[] = {
      {2, 267, 11}, {2, 134, 6}, {2, 1, {}}, {2, 271, {}}, {2, 265, {}}, {1, 267, {}}};
  for (const auto& [task, status, signal] : cases) {
    CAPTURE(task, status);
    std::string table = test::read_capture("torque/tm.node1.TK");
    const std::array<int, 3> ended{3, 1161, status};
    std::memcpy(&table.at(task * 1136 + 1060), ended.data(), sizeof ended);
    const test::TemporaryFileTree tree({{"79.TK", table}, {"79.JB", ""}});
    CHECK(read_task_signal({.id = "79.head", .job_file = tree / "79.JB"}) == signal);
  }
}

}  // namespace pbsmem
