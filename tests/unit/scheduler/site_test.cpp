#include "scheduler/site.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/file.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/script.hpp"
#include "scheduler/server.hpp"
#include "scheduler/site_status.hpp"
#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

constexpr const char* kQueueStatus = R"(Queue: batch
    queue_type = Execution
    resources_max.pvmem = 2gb
    resources_max.procct = 4
    resources_max.nodes = 2
    resources_default.pvmem = 1gb
    enabled = True
    started = True

Queue: staff
    queue_type = Execution
    acl_user_enable = True
    enabled = True
    started = True

Queue: large
    queue_type = Execution
    from_route_only = True
    resources_max.walltime = 01:00:00
    enabled = True
    started = True

Queue: router
    queue_type = Route
    route_destinations = batch,la)"
                                     "\n\t"
                                     R"(rge
    enabled = True
    started = True
)";
constexpr const char* kServerStatus =
    "Server: head\n    default_queue = batch\n    mail_domain = example.org\n    "
    "resources_max.pvmem = 64gb\n";
constexpr const char* kNodeStatus =
    "n1\n     np = 8\n     status = opsys=linux,physmem=1048576kb,ncpus=2\n";

/// Client commands that print the status above and log each call.
class FakeClients {
 public:
  FakeClients() {
    directory_.write_file("-Q", kQueueStatus);
    directory_.write_file("-B", kServerStatus);
    directory_.write_file("-a", kNodeStatus);
    write_client_stubs("cat \"./$1\"");
  }
  void write_client_stubs(const std::string& command) const {
    for (const char* name : {"qstat", "pbsnodes"}) {
      directory_.write_file(name, "#!/bin/sh\ncd \"${0%/*}\"; echo >>calls; " + command);
      chmod((directory_ / name).c_str(), 0755);
    }
  }
  SiteInfo load_site(Clock::duration timeout = 1min) const {
    return load_site_info({Scheduler::torque, directory_.get_root_directory()},
                          directory_ / "cache/site", Clock::now() + timeout);
  }
  void expire_cache() const {
    std::filesystem::last_write_time(directory_ / "cache/site",
                                     std::chrono::file_clock::now() - 1h);
  }
  std::size_t count_calls() const { return read_file(directory_ / "calls", 1_KiB).size(); }

 private:
  test::TemporaryFileTree directory_;
};

/// The settings in force, as "name=value@line", of a Torque job with this script and Resource_List.
std::string format_job_settings(const std::string& script, const std::string& resource_list) {
  const test::TemporaryFileTree jobs(
      {{"7.head.SC", script},
       {"7.head.JB", "<job><jobid>7.head</jobid><attributes><Resource_List>" + resource_list +
                         "</Resource_List></attributes></job>"}});
  std::string text;
  for (const ResourceSetting& setting :
       read_resource_settings({.id = "7.head", .job_file = jobs / "7.head.JB"}, {})) {
    if (!setting.is_overridden)
      text += fmt::format("{}={}@{} ", setting.name, setting.value, setting.line);
  }
  return text;
}

}  // namespace

TEST_CASE("queues, nodes and the mail domain are read from the clients' output", "[scheduler]") {
  const SiteInfo site = FakeClients().load_site();
  REQUIRE(site.queues.size() == 3);
  const QueueInfo* batch = site.find_queue("");
  REQUIRE(batch != nullptr);
  CHECK(batch->defaults.pvmem == 1_GiB);
  CHECK(site.queues[1].submit_name.empty());
  CHECK(site.queues[2].submit_name == "router");
  CHECK(site.nodes == std::vector<NodeInfo>{{"n1", 8, 1_GiB}});
  CHECK(site.enforcement.cgroup == false);
  CHECK(site.mail_domain == "example.org");

  const auto find_violated_resource = [&](const char* resources) {
    const auto violation =
        find_queue_violation(*batch, parse_request(resources, Scheduler::torque), {});
    return violation ? violation->resource : "";
  };
  CHECK(find_violated_resource("nodes=2:ppn=2,pvmem=2gb").empty());
  CHECK(find_violated_resource("pvmem=3gb") == "pvmem");
  CHECK(find_violated_resource("nodes=1:ppn=5") == "procct");
  CHECK(find_violated_resource("nodes=3") == "nodect");
  CHECK(find_accepting_queue(site, {.pvmem = 3_GiB}, {}) == &site.queues[2]);
  CHECK(find_accepting_queue(site, {.pvmem = 3_GiB}, {{"walltime", "2:00:00"}}) == nullptr);
  CHECK(find_accepting_queue(site, {.pvmem = 65_GiB}, {}) == nullptr);
}

TEST_CASE("the server is queried once per cache lifetime, also when it fails", "[scheduler]") {
  const FakeClients clients;
  const SiteInfo site = clients.load_site();
  CHECK(clients.load_site() == site);
  CHECK(clients.count_calls() == 3);

  clients.expire_cache();
  clients.write_client_stubs("exit 1");
  CHECK(clients.load_site() == site);
  CHECK(clients.load_site() == site);
  CHECK(clients.count_calls() == 4);

  clients.expire_cache();
  clients.write_client_stubs("exec sleep 600");
  CHECK(clients.load_site(50ms) == site);
}

TEST_CASE("a queue that requires a GPU is not offered", "[scheduler]") {
  const SiteInfo site =
      build_site_info(Scheduler::openpbs,
                      parse_site_status("Queue: gpu\n queue_type = Execution\n resources_min.ngpus "
                                        "= 1\n enabled = True\n started = True\n"));
  REQUIRE(site.queues.size() == 1);
  CHECK(find_accepting_queue(site, {.mem = 1_GiB}, {}) == nullptr);
}

TEST_CASE("an OpenPBS host is the sum of its vnodes", "[scheduler]") {
  std::string text;
  for (const char* vnode : {"n1[0]", "n1[1]"}) {
    text += fmt::format(
        "{}\n     resources_available.host = n1\n     resources_available.mem = 1gb\n     "
        "resources_available.ncpus = 4\n\n",
        vnode);
  }
  CHECK(build_site_info(Scheduler::openpbs, parse_site_status(text)).nodes ==
        std::vector<NodeInfo>{{"n1", 8, 2_GiB}});
}

TEST_CASE("each resource is traced to the line or the command line that set it", "[scheduler]") {
  const std::string script = "#!/bin/sh\n#PBS -l pvmem=1GB,walltime=100\n#PBS -l pvmem=2g\nrun\n";
  const std::string walltime = "<walltime>00:01:40</walltime>";
  CHECK(format_job_settings(script, walltime + "<pvmem>2gb</pvmem>") ==
        "walltime=100@2 pvmem=2g@3 ");
  // Torque 2.5 keeps the first.
  CHECK(format_job_settings(script, walltime + "<pvmem>1gb</pvmem>") ==
        "pvmem=1GB@2 walltime=100@2 ");
  CHECK(format_job_settings(script, "<pvmem>3gb</pvmem><mem>1gb</mem>") ==
        "walltime=100@2 mem=1gb@0 pvmem=3gb@0 ");
  CHECK(format_job_settings("#PBS --bad\n#PBS -l mem=1gb\n\xff", "<mem>1gb</mem>") == "mem=1gb@2 ");
}

TEST_CASE("the form of an OpenPBS request is queried only where nothing else tells",
          "[scheduler]") {
  const auto list_resources = [](const char* directive, const char* place, const char* arguments) {
    const JobAttributes attributes{
        {"schedselect", "1:ncpus=2"}, {"Resource_List.ncpus", "2"}, {"Resource_List.place", place}};
    JobAttributes resources =
        get_adapter(Scheduler::openpbs)
            .get_submitted_resources(attributes, parse_script(directive, "f").resource_settings,
                                     [arguments]() -> std::string {
                                       REQUIRE(arguments != nullptr);
                                       return arguments;
                                     });
    resources.erase("place");
    return resources;
  };
  const JobAttributes select{{"select", "1:ncpus=2"}};
  CHECK(list_resources("", "free", nullptr) == select);
  CHECK(list_resources("#PBS -l select=1:ncpus=2", "pack", nullptr) == select);
  CHECK(list_resources("#PBS -l ncpus=2", "pack", nullptr) == JobAttributes{{"ncpus", "2"}});
  CHECK(list_resources("", "pack", "-l select=1:ncpus=2,place=pack job.sh") == select);
  CHECK(list_resources("", "scatter", "-N a -l nodes=1:ppn=2 job.sh") ==
        JobAttributes{{"nodes", "1:ppn=2"}});
  CHECK(list_resources("", "pack", "-l ncpus=2 -- ls -l") == JobAttributes{{"ncpus", "2"}});
  CHECK(list_resources("", "pack", "job.sh").empty());
}

TEST_CASE("mail goes to the site's mail domain, or nowhere", "[scheduler]") {
  const Job job{.user = "alice", .owner = "alice@login1"};
  using RecipientList = std::vector<std::string>;
  CHECK(parse_mail_recipients(job, "", "example.org") == RecipientList{"alice@example.org"});
  CHECK(parse_mail_recipients(job, "a@b.org", "example.org") == RecipientList{"a@b.org"});
  CHECK(parse_mail_recipients(job, "a@b.org", "Never").empty());
}

}  // namespace pbsmem
