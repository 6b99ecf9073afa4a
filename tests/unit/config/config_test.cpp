#include "config/config.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/file.hpp"
#include "base/text.hpp"
#include "base/time.hpp"
#include "support/catch.hpp"
#include "support/error.hpp"
#include "support/tree.hpp"

namespace pbsmem {
namespace {

ConfigFile parse_valid_file(std::string_view text) {
  ConfigFile file = ConfigFile::parse_text(text, "site.conf");
  CAPTURE(file.get_errors());
  CHECK(file.get_errors().empty());
  return file;
}

Config parse_valid_config(std::string_view text) {
  return parse_valid_file(text).resolve_config("node1");
}

test::ErrorMessage get_single_error(const ConfigFile& file) {
  REQUIRE(file.get_errors().size() == 1);
  return {file.get_errors()[0]};
}

}  // namespace

TEST_CASE("with no configuration nothing is killed") {
  const Config config = parse_valid_config("");
  CHECK(config.enabled);
  CHECK(config.apply_pvmem);
  CHECK(config.policy == PolicyMode::off);
  CHECK(config.ledger_dir == "/var/spool/pbsmem/ledger");
  CHECK(config.report_files == std::set{ReportFormat::json});
}

TEST_CASE("the template's values are the built-in defaults") {
  const std::string text = read_file(TEST_DATA_DIR "/../../packaging/pbsmem.conf", 1_MiB);
  std::string uncommented;
  for (const std::string_view line : split_string(text, '\n')) {
    if (line.size() > 1 && line[1] != ' ') uncommented.append(line.substr(1)) += '\n';
  }
  REQUIRE(uncommented.contains("policy = off"));
  CHECK(parse_valid_config(uncommented) == Config{});
}

TEST_CASE("monitoring, accounting and history keys are parsed") {
  const Config config = parse_valid_config(
      "policy = audit\njob_cgroup = no\ntrace_allocations = No\nalert = mail\n"
      "metrics_file = /a/b#c.prom # d\nuser_history = no\nledger_group = 'help desk' ; e");
  CHECK(config.policy == PolicyMode::audit);
  CHECK_FALSE((config.job_cgroup || config.trace_allocations || config.user_history));
  CHECK(config.alert == AlertMode::mail);
  CHECK(config.metrics_file == "/a/b#c.prom");
  CHECK(config.ledger_group == "help desk");
  for (const char* text : {"job_cgroup = v2", "alert = yes", "metrics_file = a.prom",
                           "ledger_group = a,b", "[user.a]\nmetrics_file = /a.prom"}) {
    CAPTURE(text);
    CHECK(ConfigFile::parse_text(text, "site.conf").get_errors().size() == 1);
  }
}

TEST_CASE("every key is read") {
  const Config config = parse_valid_config(R"(enabled = no
state_dir = /run/pbsmem/
ledger_dir = /shared/ledger
apply_pvmem = off
report_to = stderr
report_files = csv, html txt
help_text = Ask the help desk.
interval = 0.25s
policy = kill
policy_basis = request
ram_per_core = 1.5gb
policy_grace = 2 min
mail_command = /usr/bin/msmtp)");
  CHECK_FALSE(config.enabled);
  CHECK(config.state_dir == "/run/pbsmem");
  CHECK(config.ledger_dir == "/shared/ledger");
  CHECK_FALSE(config.apply_pvmem);
  CHECK(config.report_to == ReportStream::standard_error);
  CHECK(config.report_files == std::set{ReportFormat::csv, ReportFormat::html, ReportFormat::txt});
  CHECK(config.help_text == "Ask the help desk.");
  CHECK(config.interval == 250ms);
  CHECK(config.policy == PolicyMode::kill);
  CHECK(config.policy_basis == PolicyBasis::request);
  CHECK(config.ram_per_core == 1536_MiB);
  CHECK(config.policy_grace == 2min);
  CHECK(config.mail_command == "/usr/bin/msmtp");
}

TEST_CASE("the ledger follows the state directory unless it is set") {
  CHECK(parse_valid_config("state_dir = /s").ledger_dir == "/s/ledger");
  CHECK(parse_valid_config("ledger_dir = STATE_DIR/old\nstate_dir = /s").ledger_dir == "/s/old");
}

TEST_CASE("a configuration reads the same however it was saved") {
  for (const char* text :
       {"state_dir=/s\nram_per_core=2gb", "\xEF\xBB\xBFstate_dir = /s\r\nram_per_core = 2GB\r\n",
        "state_dir = /s\rram_per_core = 2 GiB\r", "\tSTATE_DIR\t=\t/s \n\n RAM-per-core = 2G",
        "state_dir = \"/s\" # why\nram_per_core = '2gb'#why",
        "\u00A0\u00A0state_dir\u00A0=\u00A0/s\u00A0\nram_per_core = 2\u00A0GiB\u00A0# why",
        "# a\n; b\nstate_dir = /s # c\nram_per_core = 2gb#d",
        "state_dir = /s ; why\nram_per_core = \"2gb\" ; why"}) {
    CAPTURE(text);
    const Config config = parse_valid_config(text);
    CHECK(config.state_dir == "/s");
    CHECK(config.ram_per_core == 2_GiB);
  }
}

TEST_CASE("help text keeps its punctuation") {
  const std::pair<std::string, const char*> cases[] = {
      {"See https://example.org/hpc#memory # a link", "See https://example.org/hpc#memory"},
      {"\"Room #4 ; knock\" # quoted", "Room #4 ; knock"},
      {"Don't guess ; try mem=2gb", "Don't guess ; try mem=2gb"},
      {"# nothing", ""}};
  for (const auto& [typed, text] : cases)
    CHECK(parse_valid_config("help_text = " + typed).help_text == text);
}

TEST_CASE("a user's section overrides a queue's, and that a node's, in any order") {
  const ConfigFile file = parse_valid_file(R"(ram_per_core = 1gb
[user.alice]
ram_per_core = 4gb
[Queue.big*]  # both big queues
ram_per_core = 3gb
policy = warn
[node.fat[01-16,20]]
ram_per_core = 2gb
state_dir = /local)");
  CHECK(file.resolve_config("thin1", "batch", "bob").ram_per_core == 1_GiB);
  CHECK(file.resolve_config("fat07", "batch", "bob").ram_per_core == 2_GiB);
  CHECK(file.resolve_config("fat07", "bigmem", "bob").ram_per_core == 3_GiB);
  CHECK(file.resolve_config("fat07", "bigmem", "alice").ram_per_core == 4_GiB);
  CHECK(file.resolve_config("fat07", "bigmem", "alice").policy == PolicyMode::warn);
  CHECK(file.resolve_config("fat20").ledger_dir == "/local/ledger");

  std::vector<std::optional<Bytes>> all;
  for (const Config& config : file.resolve_all_configs("fat07")) all.push_back(config.ram_per_core);
  CHECK(all == std::vector<std::optional<Bytes>>{2_GiB, 4_GiB, 3_GiB});
}

TEST_CASE("a bad line is named, the rest applies, and nothing is killed") {
  const std::pair<std::string, const char*> cases[] = {
      {"polcy = off", "site.conf:3: unknown key 'polcy'; expected one of enabled, state_dir"},
      {"policy: off", "site.conf:3: 'policy: off' is not a setting; expected key = value"},
      {"enabled = maybe", "site.conf:3: enabled: bad value 'maybe'; expected yes or no"},
      {"enabled =", "expected yes or no"},
      {"report_to = mail", "expected auto, stdout, stderr or none"},
      {"report_files = json, pdf", "bad value 'pdf'"},
      {"state_dir = spool", "expected an absolute path"},
      {"interval = 100", "with its unit"},
      {"interval = 0ms", "from 1ms to 60s"},
      {"ram_per_core = 2048", "with its unit"},
      {"ram_per_core = 2097152", "with its unit"},
      {"ram_per_core = 1,5gb", "'1,5gb' is not a size"},
      {"policy = \u201Coff\u201D", "a typographic dash, quote or space"},
      {"help_text = \"Ask us", "the quote is not closed"},
      {"help_text = \x1B[2J", "a control character"},
      {"[queue.a]\nstate_dir = /a", "site.conf:4: state_dir is the same for all jobs of a node"},
      {"[nodes.a]\ninterval = 2s", "site.conf:3: bad section '[nodes.a]', whose lines are ignored"},
      {"[user.alice,bob]", "bad section"},
      {"[user.{alice,bob}]", "bad section"},
      {"[user.alice|bob]", "bad section"},
      {"[node.n[1-4]", "bad section"},
      {"[queue.a", "bad section"}};
  for (const auto& [line, message] : cases) {
    CAPTURE(line);
    const ConfigFile file =
        ConfigFile::parse_text("policy = kill\r\ninterval = 1s\r\n" + line, "site.conf");
    CHECK(get_single_error(file).contains_text(message));
    CHECK(file.resolve_config("a", "a", "alice").policy == PolicyMode::warn);
    CHECK(file.resolve_config("a", "a", "alice").interval == 1s);
  }
}

TEST_CASE("a file that is no configuration gives the defaults and a short error") {
  const std::string utf16("\xFF\xFEp\0o\0", 6);
  CHECK(get_single_error(ConfigFile::parse_text(utf16, "f"))
            .contains_text("f:1: the file is UTF-16"));
  std::string garbage;
  for (int line = 0; line < 100; ++line) garbage += "garbage\n";
  CHECK(ConfigFile::parse_text(garbage, "f").get_errors().size() == 20);
}

TEST_CASE("a configuration is loaded from a file") {
  const test::TemporaryFileTree tree(
      {{"good", "policy = kill\n"}, {"huge", std::string(300'000, '#')}});
  for (const char* name : {"good", "huge"}) chmod((tree / name).c_str(), 0644);
  CHECK(ConfigFile::load_file(tree / "good").resolve_config("n").policy == PolicyMode::kill);
  CHECK(ConfigFile::load_file(tree / "missing").get_errors().empty());
  CHECK(get_single_error(ConfigFile::load_file(tree / "huge"))
            .contains_text("larger than the limit of 256 KiB"));
  CHECK(get_single_error(ConfigFile::load_file(tree.get_root_directory()))
            .contains_text("Is a directory"));
  if (geteuid() != 0) {
    WARN("skipped without root: a file that others can write");
    return;
  }
  chmod((tree / "good").c_str(), 0666);
  const ConfigFile open = ConfigFile::load_file(tree / "good");
  CHECK(get_single_error(open).contains_text("is writable by others"));
  CHECK(open.resolve_config("n").policy == PolicyMode::off);
}

TEST_CASE("a user chooses the report's form and nothing else") {
  Config config;
  CHECK(apply_user_variables(config, {{"PBSMEM_REPORT_TO", "None"},
                                      {"PBSMEM_REPORT_FILES", "csv+html"},
                                      {"PBSMEM_REPORT_DIR", "reports"},
                                      {"PBSMEM_ENABLED", "no"}})
            .empty());
  CHECK(config.report_to == ReportStream::none);
  CHECK(config.report_files == std::set{ReportFormat::csv, ReportFormat::html});
  CHECK(config.report_dir == "reports");
  CHECK(config.enabled);

  const auto messages =
      apply_user_variables(config, {{"PBSMEM_REPORT_FILE", "csv"}, {"PBSMEM_REPORT_TO", "log"}});
  REQUIRE(messages.size() == 2);
  CHECK(messages[0].starts_with("unknown variable 'PBSMEM_REPORT_FILE'; expected"));
  CHECK(messages[1] == "PBSMEM_REPORT_TO: bad value 'log'; expected auto, stdout, stderr or none");
  CHECK(config.report_to == ReportStream::none);
}

}  // namespace pbsmem
