#include "scheduler/mom.hpp"

#include "support/catch.hpp"
#include "support/tree.hpp"

namespace pbsmem {

TEST_CASE("the MOM's configuration is read as the MOM reads it") {
  const MomConfig config = parse_mom_config(
      "$pbsserver head\n$IGNVMEM\tTrue # why\n$ignmem 1\n$ignmem off\n#$mom_host x\n"
      "$usecp *:/home  /nfs\n$usecp broken\n$rcpcmd /usr/bin/scp -Bp\n$rcpcmd relative\n");
  CHECK(config.ignore_vmem);
  CHECK_FALSE(config.ignore_mem);
  CHECK(config.host.empty());
  REQUIRE(config.copy_rules.size() == 1);
  CHECK(config.copy_rules[0].to == "/nfs");
  CHECK(config.copy_command == std::vector<std::string>{"/usr/bin/scp", "-Bp"});
  CHECK(config.directives.at("ignmem") == std::vector<std::string>{"1", "off"});
}

TEST_CASE("the MOM's lock file names the daemon") {
  const test::TemporaryFileTree tree(
      {{"up/mom.lock", std::string("16\n\0", 4)}, {"odd/mom.lock", "-1\n"}});
  CHECK(read_mom_pid(tree / "up") == 16);
  CHECK_FALSE(read_mom_pid(tree / "odd"));
  CHECK_FALSE(read_mom_pid(tree / "missing"));
  CHECK(read_mom_config(tree / "missing").directives.empty());
}

}  // namespace pbsmem
