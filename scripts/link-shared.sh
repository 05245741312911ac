#!/usr/bin/env bash
# Usage: link-shared.sh ARCHIVE SYSROOT OUTPUT [LINKER_FLAG...]
#
# Links the static library into a shared one that loads with glibc 2.17. The static one names no symbol
# versions, so it needs no second build, and this link proves that the old glibc has all that it calls.
set -euo pipefail
# shellcheck source=scripts/old-glibc.sh
source "$(dirname "$0")/old-glibc.sh"

archive=$1 output=$3
use_sysroot "$2"
shift 3

mkdir -p "$(dirname "$output")"
# The old start-up files would export _init and _fini.
echo '{ global: pslite_*; local: *; };' >"$output.map"
read -ra cc <<<"${CC:-cc}"
"${cc[@]}" -shared "${sysroot_flags[@]}" \
  -Wl,--whole-archive "$archive" -Wl,--no-whole-archive -Wl,--as-needed -shared-libgcc -lpthread -ldl -lm \
  -Wl,-z,defs,-z,relro,-z,now,-z,noexecstack -Wl,--version-script="$output.map" "$@" -o "$output"
require_old_glibc "$output"
