# shellcheck shell=bash
# What link-shared.sh and link-tool.sh share: linking against glibc 2.17, whatever this machine has.

OLDEST_GLIBC=2.17

fail() {
  echo "dist: $*" >&2
  exit 1
}

# Usage: use_sysroot FOLDER. Sets `sysroot_flags` to the compiler's options for it.
use_sysroot() {
  sysroot=$1
  [[ -e $sysroot/usr/lib64/libc.so ]] || fail "'$sysroot' is not a sysroot: it has no usr/lib64/libc.so"
  # Debian's compiler looks among the host's libraries before the sysroot's, hence -B and -L.
  # shellcheck disable=SC2034
  sysroot_flags=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$sysroot/lib64")
}

# Usage: require_old_glibc FILE
require_old_glibc() {
  local newest
  newest=$("${READELF:-readelf}" --version-info "$1" | grep -o 'GLIBC_[0-9A-Z_.]*' | sort -V | tail -n 1)
  [[ $(printf '%s\n' "$newest" "GLIBC_$OLDEST_GLIBC" | sort -V | tail -n 1) == "GLIBC_$OLDEST_GLIBC" ]] ||
    fail "linked against '$sysroot', $1 needs $newest. Use a sysroot of glibc $OLDEST_GLIBC"
}
