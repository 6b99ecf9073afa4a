#include "admin/site_hook.hpp"

#include <algorithm>
#include <initializer_list>

#include "admin/file_install.hpp"
#include "base/text.hpp"

namespace pbsmem {

namespace fs = std::filesystem;

namespace {

/// From 1, and not a comment.
template <class Test>
std::optional<int> find_first_line(std::string_view script, const Test& predicate) {
  if (!script.starts_with("#!")) return std::nullopt;
  for (int number = 1; !script.empty(); ++number) {
    const std::string_view line = trim_whitespace(consume_token(script, '\n'));
    if (!line.starts_with('#') && predicate(line)) return number;
  }
  return std::nullopt;
}

}  // namespace

void SiteHook::link_hook_to_site_path() const {
  if (!fs::is_symlink(get_mom_path())) {
    install_hard_link(get_site_path(), get_mom_path());
    fs::remove(get_link_backup_path());
    return;
  }
  install_hard_link(get_link_backup_path(), get_mom_path());
  install_symlink(get_site_path(), convert_to_site_target(fs::read_symlink(get_mom_path())));
}

void SiteHook::restore_site_hook() const {
  if (!fs::is_symlink(get_site_path())) {
    install_hard_link(get_mom_path(), get_site_path());
    return;
  }
  const fs::path text = fs::read_symlink(get_site_path());
  if (fs::is_symlink(get_link_backup_path()) &&
      convert_to_site_target(fs::read_symlink(get_link_backup_path())) == text) {
    install_hard_link(get_mom_path(), get_link_backup_path());
  } else {
    install_symlink(get_mom_path(), convert_to_mom_priv_target(text));
  }
}

void SiteHook::remove_site_hook() const {
  fs::remove(get_site_path());
  fs::remove(get_link_backup_path());
}

bool SiteHook::is_linked_through_replaced_hook(bool moving) const {
  constexpr int kMaxSymlinkDepth = 40;  // as in the kernel
  fs::path target = get_mom_path();
  std::error_code dangling;
  for (int count = 0; count < kMaxSymlinkDepth && fs::is_symlink(target, dangling); ++count) {
    target = target.parent_path() / fs::read_symlink(target);
    if (is_replaced_hook(target)) return !moving || count > 0;
  }
  return false;
}

bool SiteHook::is_replaced_hook(const fs::path& path) const {
  const auto names = mom_.get_hook_names();
  std::error_code dangling;
  return std::ranges::contains(names, path.filename().string()) &&
         fs::equivalent(path.parent_path(), mom_.path, dangling);
}

fs::path SiteHook::convert_to_site_target(const fs::path& mom_priv_target) const {
  if (is_replaced_hook(mom_.path / mom_priv_target)) return mom_priv_target.filename();
  return ".." / mom_priv_target;  // an absolute target is unchanged
}

fs::path SiteHook::convert_to_mom_priv_target(const fs::path& site_target) const {
  if (site_target.is_absolute()) return site_target;
  if (!site_target.has_parent_path() && is_replaced_hook(mom_.path / site_target))
    return site_target;
  return ("site" / site_target).lexically_normal();
}

std::optional<int> find_own_directory_use(std::string_view script) {
  return find_first_line(script, [](std::string_view line) {
    const auto has = [&](std::initializer_list<std::string_view> words) {
      return std::ranges::any_of(words, [&](auto word) { return line.contains(word); });
    };
    return has({"${0%", "${0:h", "$0:h", "${BASH_SOURCE%", "${BASH_SOURCE[0]%", "FindBin"}) ||
           (has({"dirname", ".parent"}) &&
            has({"$0", "${0}", "BASH_SOURCE", "__file__", "argv[0]"}));
  });
}

std::optional<int> find_sourced_hook(std::string_view script, const MomPriv& mom) {
  return find_first_line(script, [names = mom.get_hook_names()](std::string_view line) {
    std::string plain(line);
    std::ranges::replace_if(
        plain, [](char c) { return std::string_view("\t\"';&|").contains(c); }, ' ');
    bool is_sourcing = false;
    for (const fs::path word : split_string(plain, ' ')) {
      if (word.empty() || word.native().starts_with('-')) continue;
      const std::string name = word.filename();
      const std::string directory = word.parent_path().filename();
      const bool in_mom_priv =
          directory.empty() || directory == "." || directory == "mom_priv" || directory[0] == '$';
      if (is_sourcing && in_mom_priv && std::ranges::contains(names, name)) return true;
      is_sourcing = name == "." || name == "source" || name == "sh" || name == "bash";
    }
    return false;
  });
}

}  // namespace pbsmem
