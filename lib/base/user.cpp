#include "base/user.hpp"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"

namespace pbsmem {
namespace {

template <class Lookup, class Key>
std::optional<Account> look_up_account(Lookup lookup, Key key) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(16384);
  if (lookup(key, &entry, buffer.data(), buffer.size(), &found) != 0 || found == nullptr) {
    return std::nullopt;
  }
  return Account{entry.pw_name, entry.pw_uid, entry.pw_gid, entry.pw_dir};
}

void set_process_ids(uid_t uid, gid_t gid) {
  // A change of credentials clears the parent-death signal.
  int death_signal = 0;
  prctl(PR_GET_PDEATHSIG, &death_signal);
  const pid_t parent = getppid();
  if (setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0) {
    throw_errno(fmt::format("setresuid({}) and setresgid({})", uid, gid));
  }
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (death_signal != 0 && getppid() != parent) raise(death_signal);
}

}  // namespace

std::optional<Account> find_account(const std::string& name) {
  return look_up_account(getpwnam_r, name.c_str());
}

std::optional<Account> find_account(uid_t uid) { return look_up_account(getpwuid_r, uid); }

std::optional<gid_t> find_group_id(const std::string& group) {
  const struct group* entry = getgrnam(group.c_str());
  return entry != nullptr ? entry->gr_gid : parse_number<gid_t>(group);
}

std::string get_group_name(gid_t gid) {
  const group* entry = getgrgid(gid);
  return entry != nullptr ? entry->gr_name : fmt::to_string(gid);
}

Account require_account(const std::string& name) {
  std::optional<Account> account = find_account(name);
  if (!account) throw Error("no such user: " + name);
  return *std::move(account);
}

void switch_user(const Account& user, const std::string& group) {
  const gid_t gid = find_group_id(group).value_or(user.gid);
  if (initgroups(user.name.c_str(), user.gid) != 0)
    throw_errno(fmt::format("initgroups({})", user.name));
  set_process_ids(user.uid, gid);
  setenv("HOME", user.home.c_str(), 1);
  setenv("USER", user.name.c_str(), 1);
  setenv("LOGNAME", user.name.c_str(), 1);
}

void switch_ids(uid_t uid, gid_t gid) {
  if (setgroups(0, nullptr) != 0) throw_errno("setgroups");
  set_process_ids(uid, gid);
}

}  // namespace pbsmem
