#include "store/checkpoint_store.hpp"

#include "codec/message.hpp"
#include "support/root.hpp"
#include "support/tree.hpp"

namespace pbsmem::test {
namespace {

const Checkpoint kCheckpoint{.key = "5.head+1", .job = {.id = "5.head"}};

std::string encode_newer_version_message(const Checkpoint& checkpoint) {
  std::string bytes = encode_message({.checkpoint = checkpoint});
  ++bytes.at(bytes.find("version") + sizeof "version" - 1);
  return bytes;
}

TEST_CASE("an unreadable checkpoint is quarantined, never deleted or overwritten", "[store]") {
  if (!check_root_privileges()) return;
  const std::string content =
      GENERATE(std::string(), std::string("garbage"), encode_newer_version_message(kCheckpoint),
               encode_message({.checkpoint = {.key = "6.head+1", .job = {.id = "6.head"}}}));
  const TemporaryFileTree tree;
  const CheckpointStore store(tree.get_root_directory());
  for (const char* name : {"unreadable/5.head+1", "unreadable/5.head+1.2"}) {
    tree.write_file("jobs/5.head+1", content);
    const auto [checkpoints, errors] = store.load_checkpoints();
    CHECK(checkpoints.empty());
    CHECK(errors.at(0).ends_with(name));
    CHECK(read_file(tree / name, 1_MiB) == content);
  }
  CHECK(store.load_checkpoints().errors.empty());
}

TEST_CASE("a quarantined checkpoint is restored once it is readable", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree / "state");
  tree.write_file("elsewhere/file", encode_message({.checkpoint = kCheckpoint}));
  // Reading it fails with EISDIR while the link's target is a directory.
  create_directory(tree / "target");
  create_symlink(tree / "target", tree / "state/jobs/5.head+1");
  CHECK(store.load_checkpoints().errors.size() == 1);
  std::filesystem::remove(tree / "target");
  std::filesystem::rename(tree / "elsewhere/file", tree / "target");
  CHECK(store.load_checkpoints("5.head").checkpoints.size() == 1);
  CHECK(list_directory(tree / "state/unreadable").empty());
}

TEST_CASE("a delayed checkpoint write does not undo a later operation", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree.get_root_directory());
  CheckpointWriter writer(store, kCheckpoint.key);
  const auto delayed_save = writer.make_save_operation(kCheckpoint, SyncMode::no);
  Checkpoint final_checkpoint = kCheckpoint;
  final_checkpoint.snapshot.complete = true;
  writer.make_save_operation(final_checkpoint, SyncMode::no)();
  delayed_save();
  CHECK(store.load_checkpoints().checkpoints.at(0).snapshot.complete);
  writer.make_remove_operation()();
  delayed_save();
  CHECK(store.load_checkpoints().checkpoints.empty());
}

TEST_CASE("the startup lock times out", "[store]") {
  if (!check_root_privileges()) return;
  const TemporaryFileTree tree;
  const CheckpointStore store(tree.get_root_directory());
  const Fd lock = store.acquire_lock(Clock::now());
  CHECK_THROWS_AS(store.acquire_lock(Clock::now() + 5ms), Error);
}

}  // namespace
}  // namespace pbsmem::test
