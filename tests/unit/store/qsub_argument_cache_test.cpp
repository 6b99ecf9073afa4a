#include "store/qsub_argument_cache.hpp"

#include "support/root.hpp"
#include "support/tree.hpp"

namespace pbsmem::test {
namespace {

using ArgumentFields = std::vector<std::string>;

ArgumentFields read_cached_fields(const QsubArgumentCache& cache) {
  const auto arguments = cache.read_arguments();
  if (!arguments) return {};
  return {arguments->joined_arguments, arguments->script_arguments};
}

TEST_CASE("the qsub argument cache returns the first successful reply", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree / "state");
  const QsubArgumentCache cache(store, {.id = "7.head", .user = "alice"});
  CHECK(!cache.read_arguments());
  cache.append_arguments({});
  CHECK(read_cached_fields(cache) == ArgumentFields(2));

  cache.append_arguments({"-F a\nb job.pbs", "a\nb"});
  cache.append_arguments({});
  CHECK(read_cached_fields(cache) == ArgumentFields{"-F a\nb job.pbs", "a\nb"});
  cache.unlink_file();
  CHECK(list_directory(tree / "state/qsub-arguments").empty());
}

TEST_CASE("cached qsub arguments are shared only by one user's tasks of an array", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree / "state");
  const QsubArgumentCache cache(store, {.id = "7[1].head", .user = "alice"});
  cache.append_arguments({"-t 1-2 job.pbs"});
  cache.unlink_file();

  CHECK(read_cached_fields({store, {.id = "7[2].head", .user = "alice"}}) ==
        ArgumentFields{"-t 1-2 job.pbs", ""});
  CHECK(!QsubArgumentCache(store, {.id = "7[2].head", .user = "bob"}).read_arguments());
  CHECK(!QsubArgumentCache(store, {.id = "8[1].head", .user = "alice"}).read_arguments());
}

TEST_CASE("a prefetch for a finished job leaves no file, and removes expired ones", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree / "state");
  const auto directory = tree / "state/qsub-arguments";
  for (const char* id : {"1.head", "2.head"}) {
    QsubArgumentCache(store, {.id = id, .user = "alice"}).append_arguments({"job.pbs"});
  }
  std::filesystem::last_write_time(directory / "1.head+alice",
                                   std::chrono::file_clock::now() - std::chrono::days(31));

  prefetch_qsub_arguments(store, {.key = "3.head+1", .job = {.id = "3.head", .user = "alice"}});
  CHECK(list_directory(directory) == std::vector<std::string>{"2.head+alice"});
}

}  // namespace
}  // namespace pbsmem::test
