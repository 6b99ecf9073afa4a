// Preloaded in `pbsmem run`, whose monitor waits in ppoll(). If the current directory has the file
// "throw", the call renames it to "thrown" and throws std::bad_alloc.
#include <dlfcn.h>
#include <poll.h>

#include <csignal>
#include <cstdio>
#include <new>

extern "C" int throw_or_poll(pollfd* fds, nfds_t fd_count, const timespec* timeout,
                             const sigset_t* mask) asm("ppoll");

int throw_or_poll(pollfd* fds, nfds_t fd_count, const timespec* timeout, const sigset_t* mask) {
  if (std::rename("throw", "thrown") == 0) throw std::bad_alloc();
  return reinterpret_cast<decltype(&ppoll)>(dlsym(RTLD_NEXT, "ppoll"))(fds, fd_count, timeout,
                                                                       mask);
}
