// Many stacks and malloc arenas, and far less resident memory.
#include <chrono>
#include <cstdio>
#include <latch>
#include <thread>
#include <vector>

int main() {
  constexpr int kThreads = 48;
  std::latch all_running(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&all_running] {
      const std::vector<char> block(1 << 20, 1);
      all_running.arrive_and_wait();
      std::this_thread::sleep_for(std::chrono::milliseconds(300));
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::puts("finished");
}
