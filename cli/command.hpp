// A subcommand of pbsmem, and the parsing of its options.
#pragma once

#include <boost/program_options.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pbsmem::cli {

namespace po = boost::program_options;

using Arguments = std::vector<std::string>;

/// Define one at namespace scope to add a subcommand. `execute` returns the exit status, or throws
/// Error: main prints its message and exits 2.
struct Command {
  Command(std::string_view name, std::string_view description,
          int (*entry_point)(const Arguments&));
  static std::map<std::string_view, const Command*>& get_registry();

  std::string_view summary;
  int (*execute)(const Arguments&);
};

/// Stores the options in the variables that they are bound to and returns the other arguments.
/// Returns nothing after printing --help. `unknown_option_hint` is appended to that error.
std::optional<Arguments> parse_options(const Arguments& arguments, std::string_view usage,
                                       po::options_description& options,
                                       std::string_view unknown_option_hint = "");

/// A --format that takes `format`'s initial value or "json", in any letter case.
po::typed_value<std::string>* make_format_option(std::string& format);

/// Prints "pbsmem: TEXT" on stderr as printable ASCII, and ignores a write error.
void print_warning(std::string_view text);

}  // namespace pbsmem::cli
