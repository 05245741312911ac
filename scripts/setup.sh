#!/usr/bin/env bash
# Usage: setup.sh rust|build|test|packaging|python|byteps|curves|check
#
# Installs the tools that a kind of work lacks, and says so first. `rust` only checks cargo and its version.
set -euo pipefail

fail() {
  echo "setup: $*" >&2
  exit 1
}

# COMMAND:PACKAGE, by Debian's and Ubuntu's names.
compilers=(g++:g++ objcopy:binutils)
components=()
case ${1:-} in
  rust) tools=() ;;
  build) tools=("${compilers[@]}") ;;
  test) tools=("${compilers[@]}" tc:iproute2 unshare:util-linux nft:nftables ethtool:ethtool mpirun:openmpi-bin) ;;
  packaging) tools=("${compilers[@]}" cmake:cmake ninja:ninja-build git:git pkg-config:pkg-config) ;;
  python) tools=("${compilers[@]}" git:git unshare:util-linux) ;;
  byteps) tools=("${compilers[@]}" ccache:ccache ip:iproute2 unshare:util-linux) ;;
  curves) tools=("${compilers[@]}" gnuplot:gnuplot-nox ip:iproute2) ;;
  check)
    tools=("${compilers[@]}" clang-format:clang-format clang-tidy:clang-tidy shellcheck:shellcheck)
    components=(fmt:rustfmt clippy:clippy)
    ;;
  *) fail "say what to set up for: rust, build, test, packaging, python, byteps, curves or check" ;;
esac

require_cargo() {
  local oldest found advice
  oldest=$(sed -n 's/^rust-version *= *"\(.*\)"/\1/p' "$manifest")
  advice="Install Rust $oldest or later (https://rustup.rs), or use the binary archive (docs/installing.md)"
  command -v "$cargo" >/dev/null || fail "'$cargo' is not on the PATH. $advice"
  # Rustup's cargo is there even when no toolchain is.
  [[ $("$cargo" --version 2>/dev/null) =~ ^cargo\ ([0-9.]+) ]] || fail "'$cargo --version' fails. $advice"
  found=${BASH_REMATCH[1]}
  printf '%s\n' "$oldest" "$found" | sort --version-sort --check=quiet ||
    fail "'$cargo' is version $found, which is too old. $advice"
}

cargo=${CARGO:-cargo}
manifest=$(dirname "$0")/../Cargo.toml
if [[ -e $manifest ]]; then
  require_cargo
elif [[ $1 != build ]]; then
  fail "this needs the Rust code, which the binary archive leaves out. Use the source archive"
fi

packages=()
for tool in ${tools[@]+"${tools[@]}"}; do
  # An ordinary user's PATH may leave out the folders that hold tc, nft and ethtool.
  PATH=$PATH:/usr/sbin:/sbin command -v "${tool%:*}" >/dev/null || packages+=("${tool#*:}")
done

# These have no command to look for.
if [[ $1 == test || $1 == python || $1 == byteps || $1 == check ]]; then
  python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
fi
if [[ $1 == test || $1 == check ]]; then
  g++ -E -include infiniband/verbs.h -x c++ /dev/null >/dev/null 2>&1 || packages+=(libibverbs-dev)
fi
if [[ $1 == packaging || $1 == check ]]; then
  g++ -E -include zmq.h -x c++ /dev/null >/dev/null 2>&1 || packages+=(libzmq3-dev)
fi
if [[ $1 == check ]]; then
  mpicc -E -include mpi.h -x c /dev/null >/dev/null 2>&1 || packages+=(libopenmpi-dev)
fi
if [[ $1 == byteps ]]; then
  python_headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))' 2>/dev/null) || true
  [[ -e $python_headers/Python.h ]] || packages+=(python3-dev)
  g++ -E -include numa.h -x c++ /dev/null >/dev/null 2>&1 || packages+=(libnuma-dev)
fi

if ((${#packages[@]} > 0)); then
  command -v apt-get >/dev/null ||
    fail "apt-get is not here. Install your system's equivalent of these and try again: ${packages[*]}"
  as_root=(env DEBIAN_FRONTEND=noninteractive)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "sudo is not here. As root, run: apt-get install ${packages[*]}"
    as_root=(sudo "${as_root[@]}")
  fi
  echo "setup: installing with apt-get: ${packages[*]}"
  # One unreachable source fails the update, though the packages may come from another.
  "${as_root[@]}" apt-get update -qq || echo "setup: apt-get update failed, trying the old lists" >&2
  "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${packages[@]}"
fi

# Before Debian 13, promtool comes only with the server, whose installation would start a service that listens on every
# address. So the package is unpacked instead. Without promtool, its test is skipped and says so.
unpack_promtool() (
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  cd "$folder" &&
    { apt-get download -qq promtool || apt-get download -qq prometheus; } 2>/dev/null &&
    dpkg-deb --extract ./*.deb . &&
    install -D usr/bin/promtool "$1"
)

promtool=$(realpath "$(dirname "$0")/..")/build/promtool
if [[ $1 == test && ! -x $promtool ]] && ! command -v promtool >/dev/null; then
  echo "setup: unpacking promtool with apt-get into $promtool"
  unpack_promtool "$promtool" || echo "setup: apt-get has no promtool. Run apt-get update, or put one on the PATH" >&2
fi

for component in ${components[@]+"${components[@]}"}; do
  "$cargo" "${component%:*}" --version >/dev/null 2>&1 && continue
  command -v rustup >/dev/null || fail "install ${component#*:} for your Rust toolchain and try again"
  echo "setup: installing with rustup: ${component#*:}"
  rustup component add "${component#*:}"
done
