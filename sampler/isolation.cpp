#include "sampler/isolation.hpp"

#include <fcntl.h>
#include <grp.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

#include "base/file.hpp"

namespace pbsmem {
namespace {

// Each of these needs a capability that a container may withhold, so failures are ignored.

void set_oom_score(std::string_view adjustment) {
  const Fd file(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC));
  std::ignore = write(file.get(), adjustment.data(), adjustment.size());
}

void raise_resource_limit(int resource, rlim_t value) {
  rlimit limit{value, value};
  const auto resource_id = static_cast<decltype(RLIMIT_AS)>(resource);
  if (setrlimit(resource_id, &limit) == 0 || getrlimit(resource_id, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource_id, &limit);
}

}  // namespace

void reset_process_attributes() {
  prctl(PR_SET_NAME, "pbsmem-sampler");
  setgroups(0, nullptr);
  umask(077);
  std::ignore = chdir("/");
  cpu_set_t all_cpus;
  std::memset(&all_cpus, 0xff, sizeof all_cpus);
  sched_setaffinity(0, sizeof all_cpus, &all_cpus);
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA, RLIMIT_RSS, RLIMIT_CPU, RLIMIT_FSIZE}) {
    raise_resource_limit(resource, RLIM_INFINITY);
  }
  raise_resource_limit(RLIMIT_NOFILE, 1 << 16);
  // The sampler must run before a job's shell starts, and while the node thrashes.
  setpriority(PRIO_PROCESS, 0, -10);
  set_oom_score("-1000");
  mallopt(M_ARENA_MAX, 1);
}

void lock_memory() {
  // Under a finite RLIMIT_MEMLOCK, MCL_FUTURE makes later allocations fail. With a limit of 0,
  // mlockall() succeeds only with CAP_IPC_LOCK, which ignores the limit.
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = 0;
  if (setrlimit(RLIMIT_MEMLOCK, &limit) == 0) mlockall(MCL_CURRENT | MCL_FUTURE);
}

void drop_sampler_privileges() {
  prctl(PR_SET_NAME, "pbsmem-helper");
  setpriority(PRIO_PROCESS, 0, 0);
  set_oom_score("0");
}

}  // namespace pbsmem
