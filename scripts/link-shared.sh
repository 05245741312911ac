#!/usr/bin/env bash
# Usage: link-shared.sh ARCHIVE SYSROOT OUTPUT [LINKER_FLAG...]
#
# Links the static library into a shared one that loads with glibc 2.17. The static one names no symbol
# versions, so it needs no second build, and this link proves that the old glibc has all that it calls.
set -euo pipefail

fail() {
  echo "dist: $*" >&2
  exit 1
}

archive=$1 sysroot=$2 output=$3
shift 3
oldest=2.17
[[ -e $sysroot/usr/lib64/libc.so ]] || fail "'$sysroot' is not a sysroot: it has no usr/lib64/libc.so"

mkdir -p "$(dirname "$output")"
# The old start-up files would export _init and _fini.
echo '{ global: pslite_*; local: *; };' >"$output.map"
read -ra cc <<<"${CC:-cc}"
# Debian's compiler looks among the host's libraries before the sysroot's, hence -B and -L.
"${cc[@]}" -shared --sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$sysroot/lib64" \
  -Wl,--whole-archive "$archive" -Wl,--no-whole-archive -Wl,--as-needed -shared-libgcc -lpthread -ldl -lm \
  -Wl,-z,defs,-z,relro,-z,now,-z,noexecstack -Wl,--version-script="$output.map" "$@" -o "$output"

newest=$("${READELF:-readelf}" --version-info "$output" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -n 1)
[[ $(printf '%s\n' "$newest" "GLIBC_$oldest" | sort -V | tail -n 1) == "GLIBC_$oldest" ]] ||
  fail "linked against '$sysroot', the library needs $newest. Use a sysroot of glibc $oldest"
