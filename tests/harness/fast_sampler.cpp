// The sampler, with each timeout multiplied by PBSMEM_TEST_TIME_SCALE.
#include <algorithm>
#include <cstdlib>

#include "sampler/supervisor.hpp"

int main(int argc, char** argv) {
  using namespace pbsmem;
  const char* text = std::getenv("PBSMEM_TEST_TIME_SCALE");
  const double scale = text == nullptr ? 1 : std::strtod(text, nullptr);
  const auto scale_timeout = [scale](Clock::duration& timeout, Clock::duration minimum = {}) {
    timeout = std::max(minimum, std::chrono::duration_cast<Clock::duration>(timeout * scale));
  };
  SamplerTimeouts timeouts;
  scale_timeout(timeouts.file_poll, 250ms);
  scale_timeout(timeouts.job_file_poll);
  scale_timeout(timeouts.idle_exit);
  scale_timeout(timeouts.orphan);
  scale_timeout(timeouts.orphan_retry, 10s);
  scale_timeout(timeouts.ledger_retry);
  scale_timeout(timeouts.node_report_retention);
  scale_timeout(timeouts.worker_stall, 4s);
  scale_timeout(timeouts.helper, 5s);
  return run_sampler(argc, argv, timeouts);
}
