#!/usr/bin/env bash
# Usage: link-tool.sh SYSROOT PROGRAM OUTPUT CARGO_RUSTC_COMMAND...
#
# Has the command build PROGRAM so that it runs with glibc 2.17, and copies it. No other crate is built again.
set -euo pipefail
# shellcheck source=scripts/old-glibc.sh
source "$(dirname "$0")/old-glibc.sh"

program=$2 output=$3
use_sysroot "$1"
shift 3

# The host's libgcc_s needs the host's glibc, but the program will load that of the machine it runs on.
flags=("${sysroot_flags[@]}" '-Wl,--allow-shlib-undefined')
"$@" -- "${flags[@]/#/-Clink-arg=}"
install -D -m 755 "$program" "$output"
require_old_glibc "$output"
