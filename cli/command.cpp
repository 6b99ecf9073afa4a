#include "cli/command.hpp"

#include <fmt/format.h>
#include <fmt/ostream.h>

#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"

namespace pbsmem::cli {

Command::Command(std::string_view name, std::string_view description,
                 int (*entry_point)(const Arguments&))
    : summary(description), execute(entry_point) {
  get_registry()[name] = this;
}

std::map<std::string_view, const Command*>& Command::get_registry() {
  static std::map<std::string_view, const Command*> commands;
  return commands;
}

std::optional<Arguments> parse_options(const Arguments& arguments, std::string_view usage,
                                       po::options_description& options,
                                       std::string_view unknown_option_hint) {
  options.add_options()("help,h", "show this help");
  try {
    const auto style = po::command_line_style::unix_style ^ po::command_line_style::allow_guessing;
    const auto parsed = po::command_line_parser(arguments).options(options).style(style).run();
    po::variables_map values;
    po::store(parsed, values);
    if (values.contains("help")) {
      fmt::print("Usage: {}\n\n{}", usage, fmt::streamed(options));
      return std::nullopt;
    }
    po::notify(values);
    return po::collect_unrecognized(parsed.options, po::include_positional);
  } catch (const po::error& error) {
    const bool is_unknown = dynamic_cast<const po::unknown_option*>(&error) != nullptr;
    throw Error(fmt::format("{}{}; --help lists the options", error.what(),
                            is_unknown ? unknown_option_hint : ""));
  }
}

po::typed_value<std::string>* make_format_option(std::string& format) {
  return po::value<std::string>()->value_name("FORMAT")->notifier(
      [&format](const std::string& text) {
        const std::string default_format = std::exchange(format, convert_to_lower_case(text));
        if (format == default_format || format == "json") return;
        throw Error(fmt::format("--format: {} is unknown; expected {} or json", quote_input(text),
                                default_format));
      });
}

void print_warning(std::string_view text) {
  std::fputs(fmt::format("pbsmem: {}\n", sanitize_ascii(text)).c_str(), stderr);
}

}  // namespace pbsmem::cli
