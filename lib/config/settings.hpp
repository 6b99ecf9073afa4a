// The configuration's keys, and the values that each takes.
#pragma once

#include <string_view>

#include "config/config.hpp"

namespace pbsmem {

/// Sets one key. For an invalid value, throws Error and leaves `config` unchanged.
/// A ledger_dir that starts with STATE_DIR is stored as a relative path.
void apply_setting(Config& config, std::string_view key, std::string_view value);

}  // namespace pbsmem
