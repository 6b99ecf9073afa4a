#include "store/ledger.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/file.hpp"
#include "codec/record_json.hpp"
#include "support/root.hpp"
#include "support/tree.hpp"

namespace pbsmem::test {
namespace {

std::string make_ledger_line(const std::string& run_id, const char* end = "2027-01-04T00:00:00Z") {
  return serialize_ledger_line({.job_id = run_id.substr(0, run_id.find('+')),
                                .run_id = run_id,
                                .start_time = parse_rfc3339("2027-01-01T00:00:00Z"),
                                .end_time = parse_rfc3339(end),
                                .nodes = {{.name = "n1"}}},
                               0);
}

struct LedgerFixture {
  std::string read_ledger() const { return read_file(tree / "ledger/n1-2027-01.jsonl", 1_MiB); }
  void replay_spool() const { replay_ledger_spool(config.state_dir, config_file); }

  const TemporaryFileTree tree;
  const ConfigFile config_file = ConfigFile::parse_text(
      fmt::format("state_dir = {}", tree.get_root_directory().native()), "test");
  Config config = config_file.resolve_config("n1");
};

TEST_CASE("a spooled line is appended exactly once when the ledger is writable", "[store]") {
  if (!check_root_privileges()) return;
  const LedgerFixture fixture;
  const std::string line = make_ledger_line("5.head+1");
  fixture.tree.write_file("ledger", "a file in place of the directory");
  CHECK_THROWS_AS(append_to_ledger(fixture.config, line, DuplicateCheck::no), Error);
  spool_ledger_line(fixture.config.state_dir, line);
  fixture.replay_spool();
  CHECK(count_spooled_ledger_lines(fixture.config.state_dir) == 1);
  CHECK(is_run_recorded(fixture.config, line));

  std::filesystem::remove(fixture.tree / "ledger");
  // What an append that timed out left behind: nothing, a truncated line, or the whole line.
  const std::size_t written_size = GENERATE(0U, 40U, 100'000U);
  const std::string written = line.substr(0, written_size);
  fixture.tree.write_file("ledger/n1-2027-01.jsonl", written);
  fixture.replay_spool();
  fixture.replay_spool();
  CHECK(fixture.read_ledger() == (written_size == 40 ? written + '\n' : "") + line);
  CHECK(count_spooled_ledger_lines(fixture.config.state_dir) == 0);
}

TEST_CASE("a run is identified by its parsed fields", "[store]") {
  if (!check_root_privileges()) return;
  const LedgerFixture fixture;
  append_to_ledger(fixture.config, make_ledger_line("5.head+12", "2027-02-01T00:00:01Z"),
                   DuplicateCheck::no);
  const auto is_recorded = [&](const char* run_id) {
    return is_run_recorded(fixture.config, make_ledger_line(run_id, "2027-01-31T23:59:59Z"));
  };
  CHECK(is_recorded("5.head+12"));
  CHECK(is_recorded("5.head"));
  CHECK_FALSE(is_recorded("5.head+1"));
  CHECK_FALSE(is_recorded("5.h"));
}

TEST_CASE("an invalid spool file is quarantined, and the other lines are appended", "[store]") {
  if (!check_root_privileges()) return;
  const LedgerFixture fixture;
  spool_ledger_line(fixture.config.state_dir, make_ledger_line("5.head+1"));
  fixture.tree.write_file("ledger-spool/0-invalid", "{");
  fixture.replay_spool();
  CHECK(fixture.read_ledger() == make_ledger_line("5.head+1"));
  CHECK(path_exists(fixture.tree / "unreadable/0-invalid"));
}

TEST_CASE("ledger_group can read the directory, and old and new files", "[store]") {
  if (!check_root_privileges()) return;
  LedgerFixture fixture;
  const auto get_permissions = [&](const char* name) {
    struct stat info{};
    stat((fixture.tree / name).c_str(), &info);
    return fmt::format("{:o} {}", info.st_mode & ALLPERMS, info.st_gid);
  };
  append_to_ledger(fixture.config, make_ledger_line("5.head"), DuplicateCheck::no);
  CHECK(get_permissions("ledger") == "700 0");
  CHECK(get_permissions("ledger/n1-2027-01.jsonl") == "600 0");
  fixture.config.ledger_group = "61003";
  append_to_ledger(fixture.config, make_ledger_line("6.head", "2027-02-01T00:00:00Z"),
                   DuplicateCheck::no);
  CHECK(get_permissions("ledger") == "750 61003");
  CHECK(get_permissions("ledger/n1-2027-01.jsonl") == "640 61003");
  CHECK(get_permissions("ledger/n1-2027-02.jsonl") == "640 61003");
}

}  // namespace
}  // namespace pbsmem::test
