// Moves a site's hook between mom_priv and mom_priv/site.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "admin/mom_priv.hpp"

namespace pbsmem {

class SiteHook {
 public:
  SiteHook(MomPriv mom, std::string name) : mom_(std::move(mom)), name_(std::move(name)) {}

  /// Where the MOM runs it from.
  std::filesystem::path get_mom_path() const { return mom_.path / name_; }
  /// Where pbsmem's hook runs it from.
  std::filesystem::path get_site_path() const { return mom_.get_site_directory() / name_; }

  /// Each of these leaves the hook at both paths, so that it never fails to run.
  void link_hook_to_site_path() const;
  void restore_site_hook() const;
  /// Removes it from site/.
  void remove_site_hook() const;

  /// Whether it is a link that leads through a hook which pbsmem replaces, and so would end at
  /// pbsmem. A link straight to one is exempt if it is `moving` too: it is then redirected.
  bool is_linked_through_replaced_hook(bool moving) const;

 private:
  /// The original symbolic link, whose target may have to be rewritten in site/.
  std::filesystem::path get_link_backup_path() const {
    return mom_.get_site_directory() / ("." + name_ + ".link");
  }
  bool is_replaced_hook(const std::filesystem::path& path) const;
  std::filesystem::path convert_to_site_target(const std::filesystem::path& mom_priv_target) const;
  std::filesystem::path convert_to_mom_priv_target(const std::filesystem::path& site_target) const;

  MomPriv mom_;
  std::string name_;
};

/// The first line, from 1, on which a script derives its own directory. In site/ that differs.
std::optional<int> find_own_directory_use(std::string_view script);

/// The first line on which a script sources one of the hooks, which pbsmem's program
/// will replace. Executing one still works.
std::optional<int> find_sourced_hook(std::string_view script, const MomPriv& mom);

}  // namespace pbsmem
