#include "scheduler/destination.hpp"

#include "captures.hpp"
#include "scheduler/job_file.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"

namespace pbsmem {
namespace {

Job make_job_with_output_path(const std::string& output_path,
                              Scheduler scheduler = Scheduler::torque) {
  return {.scheduler = scheduler,
          .id = "7.head",
          .name = "fit",
          .user = "alice",
          .node = "n1.example",
          .workdir = "/home/alice/work",
          .owner = "al@head",
          .output_path = output_path,
          .error_path = "n1:/errors/fit.e7",
          .variables = {{"FOO", "bar"}}};
}

/// A local directory, "user@host:directory", or empty.
std::string format_destination(const Job& job, std::string_view mom_config = "",
                               const std::string& report_dir = "") {
  const OutputDestination to =
      resolve_output_destination(job, parse_mom_config(mom_config), "/home/alice", report_dir);
  if (to.kind == OutputDestination::Kind::nowhere) return "";
  return to.kind == OutputDestination::Kind::local ? to.directory : to.host + ":" + to.directory;
}

}  // namespace

TEST_CASE("captured jobs' files go beside their logs") {
  const std::tuple<std::string, const char*, const char*> cases[] = {
      {"torque/ppn4.1.head.node1.epilogue", "1.head", "/home/alice"},
      {"torque/koe.55.head.node1.epilogue", "55.head", "/home/alice"},
      {"torque/onull.57.head.node1.epilogue", "57.head", ""},
      {"torque/ovar.58.head.node1.epilogue", "58.head", "/home/alice/outdir"},
      {"torque/orel.59.head.node1.epilogue", "59.head", "alice@node2:."},
      {"torque/oddname.63.head.node1.epilogue", "63.head", "/home/alice"},
      {"torque/inter.82.head.node1.epilogue", "82.head", "/home/alice"},
      {"openpbs/array.n1", "8[1].pbssrv", "/home/bob"}};
  for (const auto& [file, id, place] : cases) {
    CAPTURE(file);
    Job job{.scheduler = file.starts_with("torque") ? Scheduler::torque : Scheduler::openpbs,
            .id = id,
            .job_file = test::get_capture_path(file + ".JB")};
    REQUIRE(read_job_file(job, Clock::now()));
    CHECK(format_destination(job, "$usecp *:/home /home") == place);
  }
}

TEST_CASE("an output path is local or remote by Torque's rules") {
  const std::pair<const char*, const char*> cases[] = {
      {"head:/data/fit.o7", "al@head:/data"},
      {"head:fit.o7", "al@head:."},
      {"head:/dev/null", ""},
      {"n1:/dev/shm/fit.o7", "/dev/shm"},
      {"/data/a:b/fit.o7", "/data/a:b"},
      {"n1:/fit.o7", "/"},
      {"n1:logs/fit.o7", "/home/alice/logs"},
      {"n1.example:/my data/fit.o7", "/my data"},
      {"n10:/data/fit.o7", "al@n10:/data"},
      {"localhost.localdomain:/data/fit.o7", "/data"},
      {"", "/home/alice/work"}};
  for (const auto& [path, place] : cases) {
    CAPTURE(path);
    CHECK(format_destination(make_job_with_output_path(path)) == place);
  }
}

TEST_CASE("the first $usecp rule that fits applies") {
  const std::pair<const char*, const char*> cases[] = {
      {"$usecp *:/home /nfs", "/nfs2/x"},
      {"$usecp head.org:/home2/ /nfs/", "/nfs/x"},
      {"$usecp *.org:/home2 /a\n$usecp *:/ /b/", "/a/x"},
      {"$usecp *:/data /a\n$usecp *:/ /b/", "/b/home2/x"},
      {"$usecp head:/home2 /a", "al@head.org:/home2/x"},
      {"$usecp *head.org:/home2 /a", "al@head.org:/home2/x"},
      {"$usecp h*:/home2 /a", "al@head.org:/home2/x"},
      {"$usecp login,head.org:/home2 /a", "al@head.org:/home2/x"},
      {"#$usecp *:/home2 /a", "al@head.org:/home2/x"},
      {"$mom_host head.org", "/home2/x"},
      {"$spool_as_final_name true\n$usecp *:/home2 /a", "/home2/x"}};
  for (const auto& [rules, place] : cases) {
    CAPTURE(rules);
    CHECK(format_destination(make_job_with_output_path("head.org:/home2/x/fit.o7"), rules) ==
          place);
  }
  CHECK(format_destination(make_job_with_output_path("n1:/a/f"), "$usecp *:/a /b") == "/a");
  CHECK(format_destination(make_job_with_output_path("n1:/a/f", Scheduler::openpbs),
                           "$usecp *:/a /b") == "/b");
}

TEST_CASE("Torque expands variables in a path, after $usecp, and OpenPBS does not") {
  const std::pair<const char*, const char*> cases[] = {
      {"n1:/d/$PBS_JOBID.$PBS_JOBNAME.${FOO}/log", "/d/7.head.fit.bar"},
      {"n1:$PBS_O_WORKDIR/log", "/home/alice/work"},
      {"n1:~/logs/log", "/home/alice/logs"},
      {"n1:/d/'$FOO'/\"$FOO\"/\\$FOO/log", "/d/$FOO/bar/$FOO"},
      {"head:$HOME/log", "al@head:/home/alice"},
      // Torque loses these logs.
      {"n1:/d/$USER.log", "/d"},
      {"n1:/d/$USER/log", "/home/alice/work"},
      {"n1:/d/$(id)/log", "/home/alice/work"},
      {"n1:/d/`id`/log", "/home/alice/work"}};
  for (const auto& [path, place] : cases) {
    CAPTURE(path);
    CHECK(format_destination(make_job_with_output_path(path), "$usecp *:/home /home") == place);
  }
  CHECK(format_destination(make_job_with_output_path("n1:/d/$FOO/", Scheduler::openpbs)) ==
        "/d/$FOO");
}

TEST_CASE("-j and -k move the file that gets stdout") {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"oe", "n", "/out"}, {"eo", "n", "/errors"},     {"n", "oe", "/home/alice"},
      {"n", "e", "/out"},  {"eo", "e", "/home/alice"}, {"eo", "o", "/errors"},
      {"n", "oed", "/out"}};
  for (const auto& [join, keep, place] : cases) {
    CAPTURE(join, keep);
    Job job = make_job_with_output_path("n1:/out/fit.o7");
    job.join = join;
    job.keep = keep;
    CHECK(format_destination(job) == place);
  }
}

TEST_CASE("an interactive job's files go to where it was submitted") {
  Job job = make_job_with_output_path("/dev/pts/3");
  job.interactive = true;
  CHECK(format_destination(job, "$usecp *:/home /nfs") == "/nfs/alice/work");
  CHECK(format_destination(job, "$spool_as_final_name true") == "/home/alice/work");
  CHECK(format_destination(job) == "al@head:/home/alice/work");
  CHECK(format_destination(job, "", "reports") == "al@head:/home/alice/work/reports");
}

TEST_CASE("PBSMEM_REPORT_DIR overrides the log's directory") {
  const Job job = make_job_with_output_path("head:/home/alice/work/fit.o7");
  const char* shared = "$usecp *:/home /nfs";
  CHECK(format_destination(job, shared, "reports/") == "/nfs/alice/work/reports");
  CHECK(format_destination(job, shared, "~/reports") == "/nfs/alice/reports");
  CHECK(format_destination(job, shared, "/scratch") == "/scratch");
  CHECK(format_destination(job, "", "reports") == "al@head:/home/alice/work/reports");
  CHECK(format_destination(job, "", "/scratch") == "/scratch");
  CHECK(format_destination(make_job_with_output_path("head:/dev/null"), shared, "r") ==
        "/nfs/alice/work/r");
}

TEST_CASE("stdout named like data is recognized") {
  for (const auto& [name, data] : {std::pair{"result.csv", true},
                                   {"R.TSV.gz", true},
                                   {"fit.o7", false},
                                   {"a.csv.o7", false},
                                   {"fit.log", false},
                                   {"out.txt", false},
                                   {"a.json/", false}}) {
    CAPTURE(name);
    CHECK(resolve_output_destination(make_job_with_output_path(std::string("n1:/d/") + name), {},
                                     "/h")
              .stdout_is_data == data);
  }
}

TEST_CASE("files are copied with the MOM's command, and a path stays a path") {
  using Command = std::vector<std::string>;
  const Job job = make_job_with_output_path("");
  const auto build_push = [&job](const std::string& host, const std::string& directory) {
    return build_push_command(job, {}, "/k/r", {OutputDestination::Kind::remote, directory, host},
                              "r.json");
  };
  CHECK(build_push("al@head", "/d") == Command{"scp", "-rpB", "/k/r", "al@head:/d/r.json"});
  CHECK(build_push("al@head", "-d").back() == "al@head:./-d/r.json");
  CHECK(build_push("al@head", "/a b;$(x)").back() == R"(al@head:/a\ b\;\$\(x\)/r.json)");
  CHECK(test::capture_error_message([&] {
          build_push("-oX=y", "/d");
        }).contains_text("is not a host name"));
  CHECK(test::capture_error_message([&] {
          build_push("al@head", "/a\nb");
        }).contains_text("control character"));
  CHECK(build_pull_command(job, parse_mom_config("$rcpcmd /usr/bin/rcp -p"), "n2", "/k/part",
                           "a:b") == Command{"/usr/bin/rcp", "-p", "alice@n2:/k/part", "./a:b"});
}

}  // namespace pbsmem
