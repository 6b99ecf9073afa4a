// Every hook call captured from Torque 6.1.3 and OpenPBS 23.06.
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "base/time.hpp"
#include "scheduler/hook_call.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

struct CapturedCall {
  std::string name;
  std::string hook;
  std::string host;
  std::vector<std::string> argv;
  Variables environment;
  std::string node_file;

  HookKind get_kind() const {
    return hook.starts_with("prologue") ? HookKind::prologue : HookKind::epilogue;
  }
};

/// Leaves out the Python hook's events, which tests/openpbs replays.
std::vector<CapturedCall> load_captured_calls(const std::string& scheduler) {
  std::ifstream file(TEST_DATA_DIR "/" + scheduler + "/hook-calls.jsonl");
  std::vector<CapturedCall> calls;
  for (std::string line; std::getline(file, line);) {
    const auto call = nlohmann::json::parse(line);
    if (!call.contains("argv")) continue;
    calls.push_back({call.at("case"), call.at("hook"), call.at("host"), call.at("argv"),
                     call.at("env"), call.value("nodefile", "")});
  }
  return calls;
}

std::string get_listed_value(const std::string& list, const std::string& name) {
  const std::size_t at = ("," + list).find("," + name + "=");
  if (at == std::string::npos) return "";
  const std::string rest = list.substr(at + name.size() + 1);
  return rest.substr(0, rest.find(','));
}

void check_captured_request(const Request& request, const std::string& list) {
  static const std::map<std::string, std::optional<Bytes>> sizes{{"", {}},
                                                                 {"0b", {}},
                                                                 {"9223372036854775807b", {}},
                                                                 {"1w", 4_B},
                                                                 {"1000b", 1000_B},
                                                                 {"50mb", 50_MiB},
                                                                 {"100mb", 100_MiB},
                                                                 {"200mb", 200_MiB},
                                                                 {"300mb", 300_MiB},
                                                                 {"100mw", 400_MiB},
                                                                 {"500mb", 500_MiB},
                                                                 {"600mb", 600_MiB},
                                                                 {"716800kb", 700_MiB},
                                                                 {"800mb", 800_MiB},
                                                                 {"1gb", 1_GiB},
                                                                 {"1024mb", 1_GiB},
                                                                 {"1073741824b", 1_GiB},
                                                                 {"2048000kb", 2000_MiB},
                                                                 {"2gb", 2_GiB},
                                                                 {"3gb", 3_GiB},
                                                                 {"1tb", 1_TiB}};
  CHECK(request.mem == sizes.at(get_listed_value(list, "mem")));
  CHECK(request.pmem == sizes.at(get_listed_value(list, "pmem")));
  CHECK(request.vmem == sizes.at(get_listed_value(list, "vmem")));
  CHECK(request.pvmem == sizes.at(get_listed_value(list, "pvmem")));
  CHECK(request.nodes == get_listed_value(list, "nodes"));
  CHECK(request.procs == parse_number<int>(get_listed_value(list, "procs")));
  CHECK(request.ncpus == parse_number<int>(get_listed_value(list, "ncpus")));
}

void check_captured_exit(const HookCall& call, const std::vector<std::string>& argv) {
  CHECK(call.session.value_or(0) == std::stoi(argv[5]));
  CHECK(call.exit_status == std::stoi(argv[10]));
  CHECK(call.used.mem.value_or(0_B) == 1_KiB * std::stoll("0" + get_listed_value(argv[7], "mem")));
  CHECK(call.used.vmem.value_or(0_B) ==
        1_KiB * std::stoll("0" + get_listed_value(argv[7], "vmem")));
  CHECK(call.used.mem != 0_B);
  CHECK((call.used.walltime ? format_hms(*call.used.walltime) : "") ==
        get_listed_value(argv[7], "walltime"));
}

}  // namespace

TEST_CASE("every captured Torque call is read") {
  const test::TemporaryFileTree tree;
  std::vector<CapturedCall> calls = load_captured_calls("torque");
  REQUIRE(calls.size() == 291);
  for (CapturedCall& captured : calls) {
    const std::vector<std::string>& argv = captured.argv;
    CAPTURE(captured.name, argv);
    tree.write_file("nodes", captured.node_file);
    if (captured.environment.contains("PBS_NODEFILE"))
      captured.environment["PBS_NODEFILE"] = tree / "nodes";
    const auto read_call = [&] {
      return read_hook_call(captured.get_kind(), argv, captured.environment);
    };
    if (captured.hook == "epilogue.precancel") {
      CHECK(test::capture_error_message(read_call).contains_text("called as 'epilogue.precancel'"));
      continue;
    }
    const HookCall call = read_call();
    const Job& job = call.job;
    const bool prologue = captured.get_kind() == HookKind::prologue;
    const bool sister = captured.hook.ends_with(".parallel");
    CHECK(job.scheduler == Scheduler::torque);
    CHECK(job.role == (sister ? NodeRole::sister : NodeRole::first));
    CHECK(std::vector{job.id, job.user, job.group, job.name, job.queue, job.account} ==
          std::vector{argv[1], argv[2], argv[3], argv[4], argv[prologue ? 6 : 8],
                      argv[prologue ? 7 : 9]});
    CHECK(job.workdir == captured.environment.at("PBS_O_WORKDIR"));
    CHECK(job.mom_priv == "/var/spool/torque/mom_priv");
    CHECK(job.job_file == argv.back().substr(0, argv.back().size() - 2) + "JB");
    check_captured_request(job.request, argv[prologue ? 5 : 6]);

    std::string slots;
    for (const Host& host : job.hosts) {
      for (int core = 0; core < host.cores; ++core) slots += host.name + "\n";
    }
    // A restarted MOM no longer names the node file.
    CHECK(slots == (captured.name == "restart" && !prologue ? "" : captured.node_file));
    if (!sister) CHECK(job.node == captured.host);
    if (prologue || sister) {
      CHECK_FALSE(call.session);
      CHECK_FALSE(call.exit_status);
    } else {
      check_captured_exit(call, argv);
    }
  }
}

TEST_CASE("every captured classic OpenPBS call is read") {
  const test::TemporaryFileTree tree;
  std::vector<CapturedCall> calls = load_captured_calls("openpbs");
  REQUIRE(calls.size() == 109);
  for (CapturedCall& captured : calls) {
    std::vector<std::string>& argv = captured.argv;
    CAPTURE(captured.name, argv);
    argv[0] = tree / captured.hook;
    const HookCall call = read_hook_call(captured.get_kind(), argv, captured.environment);
    const Job& job = call.job;
    CHECK(job.scheduler == Scheduler::openpbs);
    CHECK(job.role == NodeRole::first);
    CHECK(std::vector{job.id, job.user, job.group} == std::vector{argv[1], argv[2], argv[3]});
    CHECK(job.job_file == tree / ("jobs/" + argv[1] + ".JB"));
    if (captured.get_kind() == HookKind::prologue) continue;
    CHECK(job.name == argv[4]);
    CHECK(job.queue == "workq");
    CHECK(job.account == (captured.name == "basic" ? "proj1" : ""));
    check_captured_request(job.request, argv[6]);
    check_captured_exit(call, argv);
  }
}

}  // namespace pbsmem
