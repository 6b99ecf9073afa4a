// What install, uninstall and doctor have in common on the command line.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "cli/command.hpp"

namespace pbsmem::cli {

/// Adds --mom-priv and returns its value, empty if not given; nothing once --help is answered.
inline std::optional<std::string> parse_mom_priv_option(const Arguments& arguments,
                                                        std::string_view name,
                                                        po::options_description& options) {
  std::string mom_priv;
  options.add_options()("mom-priv",
                        po::value(&mom_priv)->value_name("DIR")->notifier([](auto& value) {
                          if (value.empty())
                            throw Error("--mom-priv is empty; expected a directory");
                        }),
                        "the MOM's private directory (default: search for it)");
  const auto rest = parse_options(arguments, fmt::format("pbsmem {} [OPTION...]", name), options);
  if (!rest) return std::nullopt;
  if (!rest->empty()) {
    throw Error(
        fmt::format("unexpected argument '{}'; a directory goes after --mom-priv", rest->front()));
  }
  return mom_priv;
}

inline void require_root(std::string_view command_name) {
  if (geteuid() != 0) throw Error(fmt::format("{} must be run as root", command_name));
}

}  // namespace pbsmem::cli
