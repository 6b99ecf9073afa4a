#include "codec/message.hpp"

#include "base/error.hpp"
#include "support/catch.hpp"

using namespace pbsmem;

TEST_CASE("a checkpoint round-trips through a message, including invalid UTF-8") {
  Checkpoint checkpoint{.key = "5[1].head+7",
                        .job = {.role = NodeRole::sister,
                                .id = "5[1].head",
                                .request = {.pvmem = 1_GiB},
                                .hosts = {{"a", 2, 3_GiB}, {"b"}},
                                .output_path = "a:/home/\xe9t\xe9",
                                .umask = 022,
                                .variables = {{"A", "\xff\n"}}},
                        .start = Instant{} + 12345ns,
                        .starter = ProcessId{40, 1ULL << 40},
                        .address_space_limit = 1_GiB,
                        .stderr_log = {"/spool/5.ER", 77},
                        .breach = PolicyBreach{.killed = true, .used = 3_GiB}};
  checkpoint.snapshot = {.measurement = {.peaks = {.rss = 5_MiB}, .timeline = {{1.5s, 5_MiB}}},
                         .elapsed = 2s,
                         .processes = {{{41, 9}, ProcessName("R")}}};
  const std::string bytes = encode_message({1, checkpoint});
  const MessageEnvelope decoded = decode_message(bytes);
  CHECK(decoded.kind == 1);
  CHECK(decoded.checkpoint.job.output_path == checkpoint.job.output_path);
  CHECK(decoded.checkpoint.job.hosts == checkpoint.job.hosts);
  CHECK(decoded.checkpoint.job.variables == checkpoint.job.variables);
  CHECK(decoded.checkpoint.snapshot.measurement == checkpoint.snapshot.measurement);
  CHECK(decoded.checkpoint.starter == checkpoint.starter);
  CHECK(decoded.checkpoint.breach == checkpoint.breach);
  CHECK(encode_message(decoded) == bytes);

  for (std::size_t size = 0; size < bytes.size(); size += 37) {
    CHECK_THROWS_AS(decode_message(bytes.substr(0, size)), Error);
  }
}

TEST_CASE("a message from a newer version is rejected") {
  std::string bytes = encode_message({});
  ++bytes.at(bytes.find("version") + sizeof "version" - 1);
  CHECK_THROWS_WITH(decode_message(bytes),
                    "message version 2 is from a newer pbsmem; expected at most 1");
}

TEST_CASE("a message with only ids keeps the key and the job's id") {
  const Checkpoint checkpoint{.key = "5.head+7", .job = {.id = "5.head", .user = "alice"}};
  const MessageEnvelope decoded =
      decode_message(encode_message({.kind = 2, .checkpoint = checkpoint, .has_only_ids = true}));
  CHECK(decoded.kind == 2);
  CHECK(decoded.checkpoint.key == checkpoint.key);
  CHECK(decoded.checkpoint.job.id == checkpoint.job.id);
  CHECK(decoded.checkpoint.job.user.empty());
}
