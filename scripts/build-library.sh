#!/usr/bin/env bash
# Usage: build-library.sh PROFILE TARGET_FOLDER USE_ZMQ [RUSTC_FLAG...]
#
# Has cargo build the static and the shared library, for make and for CMake. Run it in the project's root.
set -euo pipefail

fail() {
  echo "setup: $*, or leave libzmq out with USE_ZMQ=0 (in CMake, PSLITE_USE_ZMQ=OFF)" >&2
  exit 1
}

profile=$1 target=$2 use_zmq=$3
shift 3

# Cargo would warn about a job server that it cannot reach.
unset MAKEFLAGS MFLAGS
# These are meant for the program. In libzmq, -flto or a sanitizer would leave a library that few can link.
unset CPPFLAGS CXXFLAGS
# Cargo would compile libzmq again whenever it changes.
unset PROFILE

options=(--no-default-features --features table --)
if ((use_zmq)); then
  # The compiler that cargo will give libzmq to.
  cxx=("${HOST_CXX:-${CXX:-c++}}")
  [[ -f ${cxx[0]} ]] || read -ra cxx <<<"${cxx[0]}"
  runtime=$("${cxx[@]}" -print-file-name=libstdc++.a 2>/dev/null) ||
    fail "libzmq needs a C++ compiler, and '${cxx[*]}' does not run. Install one"
  [[ -f $runtime ]] || fail "'${cxx[*]}' has no libstdc++.a. Install it (on Red Hat's systems, libstdc++-static)"

  # build.rs links it into both libraries.
  PSLITE_CXX_RUNTIME=$(realpath "$runtime")
  export PSLITE_CXX_RUNTIME
  options=(--)
fi

# Cargo skips LTO when it also builds an rlib, hence the two crate types.
exec "${CARGO:-cargo}" rustc --locked --lib --crate-type staticlib,cdylib --profile "$profile" --target-dir "$target" \
  "${options[@]}" "$@"
