# shellcheck shell=bash
# Sourced by the other scripts: enters the checkout, and installs or builds what they need.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck disable=SC2034  # for the scripts that source this
BUILD_PACKAGES=(ninja-build libboost-dev libboost-filesystem-dev libboost-program-options-dev
  libfmt-dev libpugixml-dev libsimdjson-dev nlohmann-json3-dev)
# shellcheck disable=SC2034
PACKAGING_PACKAGES=(git patchelf lintian rpm)
MISSING_TOOLCHAIN_MESSAGE="CMake 4.4 and GCC 16 are needed; conda-forge has them as cmake and gxx"

exit_with_error() {
  echo "${0##*/}: $*" >&2
  exit 1
}

has_command() { command -v "$1" >/dev/null; }

run_apt() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID != 0)); then
    has_command sudo || exit_with_error "as root, run: apt-get $*"
    command=(sudo "${command[@]}")
  fi
  "${command[@]}" >/dev/null
}

# Installs those of the given Debian packages that are missing.
install_packages() {
  if ! has_command apt-get; then
    echo "This is not Debian or Ubuntu; assuming that it has the equivalents of: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || has_command sudo || exit_with_error "as root, run: apt-get install ${missing[*]}"
  echo "Installing ${missing[*]}"
  run_apt update
  run_apt install --no-install-recommends "${missing[@]}"
}

# configure_build DIR [CMAKE_OPTION...]: a unity build, which parses headers once per directory.
configure_build() {
  has_command cmake || exit_with_error "$MISSING_TOOLCHAIN_MESSAGE"
  cmake -S . -B "$1" -G Ninja -DCMAKE_UNITY_BUILD=ON --log-level=WARNING "${@:2}" >/dev/null
}

# compile_build DIR [TARGET...]
compile_build() { ninja -C "$1" -j "$(nproc)" "${@:2}"; }

# Prints the options that make clang use GCC 16's C++ library instead of the system's older one.
print_gcc_library_options() {
  echo "--gcc-install-dir=$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")"
  "${CXX:-c++}" -E -v -x c++ /dev/null 2>&1 | sed -n 's|^ \(/[^ ]*/c++[^ ]*\)$|-stdlib++-isystem\1|p'
}
