#!/usr/bin/env bash
# Usage: make-deps.sh DEPS_PATH [lz4|cityhash]
#
# Fills the folder in which ps-lite builds ZeroMQ and Protocol Buffers, since programs link them there by path. This
# library needs neither, so each file is a linker script. It passes on to the system's library, where there is one, for
# programs that use it themselves. ps-lite builds the other two libraries only on request, and for those the system's
# must exist. No file is ever replaced.
set -euo pipefail

deps=$(realpath --canonicalize-missing "$1")
read -ra cxx <<<"${CXX:-c++}"
# glibc kept these apart before 2.34, and BytePS names none.
needed='-lpthread -ldl -lrt -lm'

# Prints the path of the library NAME that the compiler would link, if there is one.
system_library() {
  local path
  for suffix in so a; do
    path=$("${cxx[@]}" -print-file-name="lib$1.$suffix" 2>/dev/null) || true
    [[ $path != /* || $(realpath "$path") == "$deps"/* ]] || { echo "\"$path\"" && return; }
  done
}

# NAME SUFFIX LIBRARY. ldconfig passes over a file that calls itself a script.
write_script() {
  local file=$deps/lib/lib$1.$2
  [[ -e $file ]] || printf '/* GNU ld script */\nINPUT(AS_NEEDED(%s))\n' "${3:+$3 }$needed" >"$file"
}

# Whether the folder has the real library NAME, which a script beside it could hide.
has_real() { [[ -n $(grep -sL 'INPUT(AS_NEEDED' "$deps/lib/lib$1".{a,so}) ]]; }

# A script there would hide the real library from every other build on the host.
[[ $deps != /usr && $deps != /usr/local ]] || exit 0
mkdir -p "$deps"/{bin,include,lib}

if (($# > 1)); then
  has_real "$2" && exit
  library=$(system_library "$2")
  if [[ -z $library ]]; then
    echo "pslite_rs downloads no $2. Install your system's development package for it, or put it in $deps" >&2
    exit 1
  fi
  for suffix in a so; do write_script "$2" $suffix "$library"; done
  exit
fi

for name in protobuf-lite protobuf protoc; do
  has_real $name || for suffix in a so; do write_script $name $suffix "$(system_library $name)"; done
done
if ! has_real zmq; then
  # BytePS links this one, perhaps with a linker that is too old to read the system's.
  write_script zmq a ''
  write_script zmq so "$(system_library zmq)"
fi
if [[ ! -e $deps/bin/protoc ]] && protoc=$(command -v protoc); then
  ln -sf "$protoc" "$deps/bin/protoc"
fi
