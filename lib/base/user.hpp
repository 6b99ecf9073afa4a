// Acting as a job's user. Lookups use the name service and can block.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

namespace pbsmem {

struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::string home;
};

std::optional<Account> find_account(const std::string& name);
std::optional<Account> find_account(uid_t uid);
/// Throws Error if there is none.
Account require_account(const std::string& name);
/// `group` is a name, or a number for a group that has none.
std::optional<gid_t> find_group_id(const std::string& group);
/// The number where the group has no name.
std::string get_group_name(gid_t gid);

/// Sets the user's ids and groups irreversibly, so call it only in a child. `group` is the job's,
/// and may be empty. Throws Error rather than continue as root.
void switch_user(const Account& user, const std::string& group);
/// The same with no look-up, and so with no other groups.
void switch_ids(uid_t uid, gid_t gid);

}  // namespace pbsmem
