#include "diagnosis/log_matcher.hpp"

#include <fmt/format.h>

#include "diagnosis/log_patterns.hpp"
#include "render/render.hpp"
#include "support/catch.hpp"
#include "support/records.hpp"

namespace pbsmem::test {
namespace {

/// A line that matches `pattern`, with `size` for each placeholder.
std::string make_message(const LogPattern& pattern, std::string_view size) {
  std::string message(pattern.pattern);
  std::erase_if(message, [](char c) { return c == '^' || c == '~' || c == '$'; });
  while (message.contains("{}")) message.replace(message.find("{}"), 2, size);
  if (pattern.kind == MessageKind::task_failed) message += "0 exit status 1";
  if (pattern.pattern == kNoSpaceError) message += ": /dev/shm/a";
  return message;
}

TEST_CASE("each runtime's message is found, with its size") {
  struct MessageCase {
    std::string text;
    std::string kind;
    std::optional<Bytes> size;
  };
  const Bytes r_size = (1_MiB).scale_bytes(610.4);
  const std::vector<MessageCase> rows{
      {"Error: cannot allocate vector of size 610.4 Mb", "refused", r_size},
      {"Error: cannot allocate vector of size 2.0 Gb", "refused", 2_GiB},
      {"Error: cannot allocate vector of size 782 Kb\r", "refused", 782_KiB},
      {"Fehler: kann Vektor der Größe 610.4 MB nicht allozieren", "refused", r_size},
      {"Erreur : impossible d'allouer un vecteur de taille 610.4 Mo", "refused", r_size},
      {"Error: no se puede ubicar un vector de tamaño  1.5 Gb", "refused", 1536_MiB},
      {"エラー:  サイズ 1.5 Gb のベクトルを割り当てることができません", "refused", 1536_MiB},
      {"错误: 无法分配大小为1.5 Gb的矢量", "refused", 1536_MiB},
      {"cannot allocate memory block of size 134217728 Tb", "refused", kMaxSize},
      {"'R_Calloc' could not allocate memory (1000 of 8 bytes)", "refused", 8000_B},
      {"could not allocate memory (2048 Mb) in C function 'R_Alloc'", "refused", 2_GiB},
      {"Error: cons memory exhausted (limit reached?)", "refused"},
      {"  all scheduled cores encountered errors in user code", "worker"},
      {"  File \"a.py\", line 1, in <module>\nMemoryError", "aborted"},
      {"[1,3]<stderr>:MemoryError", "refused"},
      {"OSError: [Errno 12] Cannot allocate memory", "refused"},
      {"RuntimeError: can't start new thread", "thread"},
      {"numpy.core._exceptions._ArrayMemoryError: Unable to allocate 763. MiB for an array with",
       "refused", 763_MiB},
      {"terminate called after throwing an instance of 'std::bad_alloc'", "aborted"},
      {"libgomp: Out of memory allocating 4096 bytes", "aborted", 4_KiB},
      {"libgomp: Thread creation failed: Resource temporarily unavailable", "thread"},
      {"Could not reserve enough space for 2097152KB object heap", "reservation", 2_GiB},
      {"Could not allocate compressed class space: 1073741824 bytes", "reservation", 1_GiB},
      {"Could not reserve enough space for code cache (245760K)", "reservation", 240_MiB},
      {"Could not reserve enough space for object heap", "reservation"},
      {"# Native memory allocation (mmap) failed to map 65536 bytes for G1", "aborted", 64_KiB},
      {"java.lang.OutOfMemoryError: unable to create native thread: possibly", "thread"},
      {"Exception in thread \"main\" java.lang.OutOfMemoryError: Java heap space", "java_heap"},
      {"Error allocating 1048576 bytes: Cannot allocate memory", "aborted", 1_MiB},
      {"forrtl: severe (41): insufficient virtual memory", "aborted"},
      {"Out of memory. Type \"help memory\" for your options.", "refused"},
      {"Requested 100000x100000 (74.5GB) array exceeds maximum array size preference (15.6GB).",
       "matlab_array"},
      {"ERROR: LoadError: OutOfMemoryError()", "refused"},
      {"Out of memory!", "aborted"},
      {"runtime: out of memory: cannot allocate 4194304-byte block (8 in use)", "aborted", 4_MiB},
      {"fatal error: failed to reserve page summary memory", "reservation"},
      {"# Fatal process OOM in Failed to reserve virtual memory for CodeRange", "reservation"},
      {"RangeError: Array buffer allocation failed", "refused"},
      {"Error: stepping, out of memory (7)", "hint"},
      {"error: cannot allocate memory", "hint"},
      {"memory allocation of 1024 bytes failed", "aborted", 1_KiB},
      {"OpenBLAS blas_thread_init: pthread_create failed for thread 9 of 64: Resource", "thread"},
      {"Program is Terminated. Because you tried to allocate too many memory regions.",
       "blas_buffers"},
      {"bash: xrealloc: cannot allocate 200000064 bytes", "aborted", 200000064_B},
      {"R: error while loading shared libraries: libR.so: failed to map segment from shared object",
       "library"},
      {"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", "gpu"},
      {"=>> PBS: job killed: vmem 1276821504 exceeded limit 1073741824", "killed_vmem",
       1276821504_B},
      {"=>> PBS: job killed: pvmem exceeded limit 524288000", "killed_pvmem"},
      {"=>> PBS: job killed: mem job total 932464 kb exceeded limit 512000 kb", "killed_mem",
       932464_KiB},
      {"=>> PBS: job killed: mem 517856kb exceeded limit 102400kb", "killed_mem", 517856_KiB},
  };
  for (const auto& [text, kind, size] : rows) {
    CAPTURE(text);
    const auto matches = find_log_matches("step 1\n" + text + "\nstep 2\n", "log");
    REQUIRE(matches.size() == 1);
    CHECK(matches[0].kind == kind);
    CHECK(matches[0].size.value_or(0_B) == size.value_or(0_B));
    CHECK(matches[0].file == "log");
  }
}

TEST_CASE("text that only resembles a message is no match") {
  for (const char* text :
       {"libgomp.so.1: cannot allocate memory in static TLS block", "    except MemoryError:",
        "> grepl(\"cannot allocate vector of size\", message)", "Unable to allocate 4 GPUs",
        "> rm(x)  # or we run out of memory", "Error: cannot allocate vector of size ",
        "a.cpp:9:3: warning: throws std::bad_alloc", "   12 |   throw std::bad_alloc();",
        "> # cannot allocate vector of size 7.5 Gb", "pbsmem: fork: Cannot allocate memory", ""}) {
    CAPTURE(text);
    CHECK(find_log_matches(text, "log").empty());
  }
}

TEST_CASE("the matches do not depend on how the stream is split") {
  const std::string text = std::string(200'000, '.') + "std::bad_alloc\nError: no file\n" +
                           "Error: cannot allocate vector of size 2.0 Gb\r\nExecution halted";
  const auto expected = find_log_matches(text, "log");
  REQUIRE(expected.size() == 2);
  CHECK((expected[0].is_superseded && expected[1].is_fatal));
  for (const std::size_t chunk_size : {7U, 4096U, 65536U}) {
    LogMatcher matcher("log");
    for (std::size_t offset = 0; offset < text.size(); offset += chunk_size) {
      matcher.scan_chunk(std::string_view(text).substr(offset, chunk_size));
    }
    CHECK(matcher.finish_scan() == expected);
  }
}

TEST_CASE("skipping lines loses no match at any alignment") {
  for (const auto& pattern : kLogPatterns) {
    const std::string message = make_message(pattern, "8 ");
    const auto expected = find_log_matches("  x\n" + message, "log");
    CAPTURE(message);
    REQUIRE(expected.size() == 1);
    for (std::size_t padding = 0; padding < 24; ++padding) {
      const std::string text = "1\n2\n" + std::string(padding, '.') + "\n  x\n" + message;
      CHECK(find_log_matches(text + "\n3\n4\n", "log") == expected);
    }
  }
}

TEST_CASE("a shell's report of a crash is quoted without the command") {
  const auto matches = find_log_matches("job: line 7: 12 Segmentation fault   a --token=x", "log");
  CHECK(matches.at(0).line == "job: line 7: 12 Segmentation fault");
}

TEST_CASE("every pattern begins with the six plain bytes that the search looks for") {
  for (const auto& [kind, pattern] : kLogPatterns) {
    CAPTURE(pattern);
    const auto start = pattern.substr(pattern.find_first_not_of("^~"));
    CHECK(std::min(start.find_first_of("{$"), start.size()) >= 6);
  }
}

TEST_CASE("matches are few, distinct, the latest, short and printable") {
  std::string log;
  for (int i = 1; i <= 1000; ++i) {
    log += fmt::format("Out of memory!\n\x1b[31mcannot allocate vector of size {} Kb\n", i);
  }
  log += std::string(5000, '.') + "std::bad_alloc" + std::string(5000, '.');
  const auto matches = find_log_matches(log, "log");
  REQUIRE(matches.size() == 4);
  CHECK(matches[2].line == "?[31mcannot allocate vector of size 1000 Kb");
  CHECK(matches[3].line == "std::bad_alloc" + std::string(186, '.'));
}

TEST_CASE("an earlier report in the log is no evidence, wherever the text is cut") {
  for (const auto& pattern : kLogPatterns) {
    const std::string message = make_message(pattern, "900 MB ");
    CAPTURE(message);
    const Record record = RecordFixture("pvmem=1gb")
                              .add_program("R", 900_MiB)
                              .set_output("  at\n" + message)
                              .set_exit_status(1)
                              .build_explained_record();
    REQUIRE(record.nodes[0].log_matches.size() == 1);
    const std::string report = render_log(record, "pbsmem-4711.json");
    const std::size_t quote = std::min(report.find("Evidence"), report.size());
    for (const std::size_t cut : {std::size_t{0}, std::size_t{90}, quote + 3, quote + 14}) {
      CHECK(find_log_matches(report.substr(std::min(cut, report.size())), "log").empty());
      CHECK(find_log_matches(report.substr(0, cut + 60), "log").empty());
    }
    CHECK(find_log_matches(fmt::format("{0}Out of memory!\n{0}", report), "log").size() == 1);
  }
  const auto named =
      RecordFixture("").add_program("std::bad_alloc", 1_GiB).build_explained_record();
  CHECK(find_log_matches(render_log(named, ""), "log").empty());
}

}  // namespace
}  // namespace pbsmem::test
