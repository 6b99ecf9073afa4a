#include "kernel/events.hpp"

#include <arpa/inet.h>
#include <linux/acct.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/genetlink.h>
#include <linux/netlink.h>
#include <linux/taskstats.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"

namespace pbsmem {
namespace {

// With the default size, a fork storm drained every 100 ms loses three events in four.
constexpr int kSocketBufferBytes = 8 << 20;
constexpr std::size_t kMessagesPerCall = 16;
constexpr std::size_t kMessageSize = 2048;
constexpr std::size_t kBatchSize = 256;
constexpr std::uint32_t kForkEvent = 1;  // its C name moves between kernel versions

template <class Struct>
std::string encode_struct(const Struct& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Fields that an older kernel does not send are zero.
template <class Struct>
Struct decode_struct(std::string_view bytes, std::size_t offset = 0) {
  Struct value{};
  if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

/// The payload of the first netlink attribute of this type.
std::string_view find_attribute(std::string_view attributes, std::uint16_t type) {
  while (attributes.size() >= NLA_HDRLEN) {
    const auto header = decode_struct<nlattr>(attributes);
    if (header.nla_len < NLA_HDRLEN) break;
    if ((header.nla_type & NLA_TYPE_MASK) == type) {
      return attributes.substr(NLA_HDRLEN, header.nla_len - NLA_HDRLEN);
    }
    attributes.remove_prefix(std::min<std::size_t>(NLA_ALIGN(header.nla_len), attributes.size()));
  }
  return {};
}

std::string_view get_generic_attributes(std::string_view message) {
  if (decode_struct<nlmsghdr>(message).nlmsg_type == NLMSG_ERROR) return {};
  return message.substr(std::min<std::size_t>(NLMSG_HDRLEN + GENL_HDRLEN, message.size()));
}

Fd open_netlink_socket(int protocol, std::uint32_t groups) {
  Fd fd(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, protocol));
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_groups = groups};
  const bool ready =
      fd &&
      setsockopt(fd.get(), SOL_SOCKET, SO_RCVBUFFORCE, &kSocketBufferBytes, sizeof(int)) == 0 &&
      bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  return ready ? std::move(fd) : Fd();
}

void send_netlink_message(const Fd& fd, std::uint16_t type, const std::string& payload) {
  const nlmsghdr header{.nlmsg_len = static_cast<std::uint32_t>(NLMSG_HDRLEN + payload.size()),
                        .nlmsg_type = type,
                        .nlmsg_flags = NLM_F_REQUEST};
  const std::string message = encode_struct(header) + payload;
  send(fd.get(), message.data(), message.size(), 0);
}

void send_generic_request(const Fd& fd, std::uint16_t family, std::uint8_t command,
                          std::uint16_t attribute, std::string value) {
  const nlattr header{static_cast<std::uint16_t>(NLA_HDRLEN + value.size() + 1), attribute};
  value.resize(NLA_ALIGN(value.size() + 1));
  send_netlink_message(fd, family,
                       encode_struct(genlmsghdr{command, 1, 0}) + encode_struct(header) + value);
}

constexpr std::size_t kEventOffset = NLMSG_HDRLEN + sizeof(cn_msg);

Fd open_fork_socket() {
  Fd fd = open_netlink_socket(NETLINK_CONNECTOR, CN_IDX_PROC);
  // Only forks of whole processes are queued for us.
  constexpr std::uint32_t kPid = kEventOffset + offsetof(proc_event, event_data.fork.child_pid);
  constexpr std::uint32_t kTgid = kEventOffset + offsetof(proc_event, event_data.fork.child_tgid);
  std::array<sock_filter, 8> code{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kEventOffset),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(kForkEvent), 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kPid),
      BPF_STMT(BPF_MISC | BPF_TAX, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kTgid),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, kMessageSize),
      BPF_STMT(BPF_RET | BPF_K, 0),
  }};
  const sock_fprog filter{code.size(), code.data()};
  if (setsockopt(fd.get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) != 0) return {};
  cn_msg request{};
  request.id = {CN_IDX_PROC, CN_VAL_PROC};
  request.len = sizeof(proc_cn_mcast_op);
  send_netlink_message(fd, NLMSG_DONE,
                       encode_struct(request) + encode_struct(PROC_CN_MCAST_LISTEN));
  return fd;
}

Fd open_exit_socket() {
  Fd fd = open_netlink_socket(NETLINK_GENERIC, 0);
  send_generic_request(fd, GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME,
                       TASKSTATS_GENL_NAME);
  std::string reply(kMessageSize, '\0');
  if (recv(fd.get(), reply.data(), reply.size(), 0) <= 0) return {};
  const auto family = decode_struct<std::uint16_t>(
      find_attribute(get_generic_attributes(reply), CTRL_ATTR_FAMILY_ID));
  const auto cpus = try_read_file("/sys/devices/system/cpu/possible", 4_KiB);
  if (family == 0 || !cpus) return {};
  send_generic_request(fd, family, TASKSTATS_CMD_GET, TASKSTATS_CMD_ATTR_REGISTER_CPUMASK,
                       std::string(trim_whitespace(*cpus)));
  return fd;
}

/// Passes queued messages to `on_message`, up to kBatchSize. True if more may be queued.
template <class Callback>
bool receive_messages(const Fd& fd, std::vector<char>& buffer, bool& lost, Callback on_message) {
  std::array<mmsghdr, kMessagesPerCall> headers{};
  std::array<iovec, kMessagesPerCall> buffers{};
  std::array<sockaddr_nl, kMessagesPerCall> senders{};
  for (std::size_t i = 0; i < kMessagesPerCall; ++i) {
    buffers[i] = {&buffer[i * kMessageSize], kMessageSize};
    headers[i].msg_hdr = {&senders[i], sizeof(sockaddr_nl), &buffers[i], 1};
  }
  for (std::size_t total = 0; total < kBatchSize; total += kMessagesPerCall) {
    const int count = recvmmsg(fd.get(), headers.data(), kMessagesPerCall, 0, nullptr);
    if (count < 0 && errno == ENOBUFS) {
      lost = true;
      continue;
    }
    for (int i = 0; i < count; ++i) {
      const std::string_view message(&buffer[i * kMessageSize], headers[i].msg_len);
      if (senders[i].nl_pid == 0) on_message(message);  // from the kernel, not from a process
    }
    if (count < static_cast<int>(kMessagesPerCall)) return false;
  }
  return true;
}

std::optional<ExitEvent> decode_exit(std::string_view message) {
  const std::string_view bytes =
      find_attribute(find_attribute(get_generic_attributes(message), TASKSTATS_TYPE_AGGR_PID),
                     TASKSTATS_TYPE_STATS);
  if (bytes.empty()) return std::nullopt;
  const auto stats = decode_struct<taskstats>(bytes);
  return ExitEvent{
      .pid = static_cast<pid_t>(stats.ac_pid),
      .uid = stats.ac_uid,
      .name = ProcessName({stats.ac_comm, strnlen(stats.ac_comm, sizeof stats.ac_comm)}),
      .never_execed = (stats.ac_flag & AFORK) != 0,
      .wait_status = static_cast<int>(stats.ac_exitcode),
      .faults = static_cast<std::int64_t>(stats.ac_minflt + stats.ac_majflt),
      .peak_rss = 1_KiB * static_cast<std::int64_t>(stats.hiwater_rss),
      .peak_vmem = 1_KiB * static_cast<std::int64_t>(stats.hiwater_vm),
      .lifetime = std::chrono::microseconds(stats.ac_etime),
      .written_to_memory = Bytes(static_cast<std::int64_t>(
          stats.write_char - std::min(stats.write_char, stats.write_bytes))),
  };
}

}  // namespace

ProcessEventSource::ProcessEventSource(Fd forks, Fd exits)
    : forks_(std::move(forks)),
      exits_(std::move(exits)),
      buffer_(kMessagesPerCall * kMessageSize) {}

std::optional<ProcessEventSource> ProcessEventSource::open_sockets() {
  ProcessEventSource events(open_fork_socket(), open_exit_socket());
  if (!events.forks_ || !events.exits_) return std::nullopt;
  const pid_t probe_pid = fork();
  if (probe_pid == 0) _exit(0);
  if (probe_pid < 0) return std::nullopt;
  TEMP_FAILURE_RETRY(waitpid(probe_pid, nullptr, 0));
  bool forked = false;
  bool exited = false;
  // With per-CPU RSS counters a small child's hiwater_rss reads 0; hiwater_vm is exact.
  EventBatch batch;
  do {
    events.drain_events(batch);
    for (const ForkEvent& event : batch.forks) forked |= event.child == probe_pid;
    for (const ExitEvent& event : batch.exits)
      exited |= event.pid == probe_pid && event.peak_vmem > 0_B;
  } while (batch.more);
  return forked && exited ? std::optional(std::move(events)) : std::nullopt;
}

void ProcessEventSource::drain_events(EventBatch& batch) {
  batch.forks.clear();
  batch.exits.clear();
  batch.lost = false;
  // Exits are read first and passed on only once the fork queue is empty, so no exit precedes its
  // fork.
  const bool more_exits =
      !pending_exits_.empty() ||
      receive_messages(exits_, buffer_, batch.lost, [this](std::string_view message) {
        if (const auto event = decode_exit(message)) pending_exits_.push_back(*event);
      });
  const bool more_forks =
      receive_messages(forks_, buffer_, batch.lost, [&](std::string_view message) {
        const auto event = decode_struct<proc_event>(message, kEventOffset);
        batch.forks.push_back({event.event_data.fork.parent_tgid, event.event_data.fork.child_tgid,
                               Instant(std::chrono::nanoseconds(event.timestamp_ns))});
      });
  if (!more_forks) batch.exits.swap(pending_exits_);
  batch.more = more_exits || more_forks;
}

}  // namespace pbsmem
