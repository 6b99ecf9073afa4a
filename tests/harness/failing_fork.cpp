// Preloaded on a stand-in node. In an epilogue, fork() fails with EAGAIN for the calls whose
// 1-based numbers lie in the range "FIRST LAST" in /etc/failing-forks.
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

extern "C" pid_t fork() {
  static int call_count = 0;
  ++call_count;
  int first = 0;
  int last = 0;
  if (std::strcmp(program_invocation_short_name, "epilogue") == 0) {
    if (FILE* file = std::fopen("/etc/failing-forks", "re")) {
      // NOLINTNEXTLINE(cert-err34-c,bugprone-unchecked-string-to-number-conversion)
      if (std::fscanf(file, "%d %d", &first, &last) != 2) last = 0;
      std::fclose(file);
    }
  }
  if (call_count < first || call_count > last) {
    return reinterpret_cast<pid_t (*)()>(dlsym(RTLD_NEXT, "fork"))();
  }
  errno = EAGAIN;
  return -1;
}
