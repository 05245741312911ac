#!/usr/bin/env bash
# Usage: build-libzmq.sh PROFILE TARGET_FOLDER
#
# Has cargo compile libzmq where the library's build will find it, and prints a configuration with which any other
# cargo links that copy. Cargo itself would compile libzmq again for each profile and each target folder.
set -euo pipefail

messages=$("${CARGO:-cargo}" build --locked --package zmq-sys --profile "$1" --target-dir "$2" \
  --message-format json-render-diagnostics)
# What the build script of zmq-sys told cargo. These JSON arrays are also valid TOML.
pattern='"linked_libs":(\["static=zmq"[^]]*\]),"linked_paths":(\["[^"]*"(,"[^"]*")*\])'
[[ $messages =~ $pattern ]] || { echo "build-libzmq: cargo did not say where libzmq is" >&2 && exit 1; }

cat <<CONFIG
[target.$("${RUSTC:-rustc}" --print host-tuple).zmq]
rustc-link-lib = ${BASH_REMATCH[1]}
rustc-link-search = ${BASH_REMATCH[2]}
CONFIG
