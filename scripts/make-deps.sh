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

# Prints the path of the real library NAME, in the folder or else where the compiler would find it, if there is one.
real_library() {
  local path
  for path in "$deps/lib/lib$1".{so,a} "$(system_file "lib$1.so")" "$(system_file "lib$1.a")"; do
    if [[ $path == /* && -e $path ]] && ! grep -qI 'INPUT(AS_NEEDED' "$path"; then
      echo "\"$path\""
      return
    fi
  done
}

system_file() { "${cxx[@]}" -print-file-name="$1" 2>/dev/null || true; }

# FILE LIBRARY. The file appears whole, since makes may run at once. ldconfig passes over one that calls itself a script.
write_script() {
  local file=$deps/lib/$1
  [[ -e $file || -L $file ]] && return
  printf '/* GNU ld script */\nINPUT(AS_NEEDED(%s))\n' "${2:+$2 }$needed" >"$file.$$"
  mv "$file.$$" "$file"
}

# NAME
write_scripts() {
  [[ -e $deps/lib/lib$1.a && -e $deps/lib/lib$1.so ]] && return
  local library
  library=$(real_library "$1")
  write_script "lib$1.a" "$library"
  write_script "lib$1.so" "$library"
}

# A script there would hide the real library from every other build on the host.
case $deps in / | /usr | /usr/local) exit 0 ;; esac
mkdir -p "$deps"/{bin,include,lib}

if (($# > 1)); then
  if [[ -z $(real_library "$2") ]]; then
    echo "pslite_rs downloads no $2. Install your system's development package for it, or put it in $deps" >&2
    exit 1
  fi
  write_scripts "$2"
  exit
fi

# BytePS links this one, perhaps with a linker that is too old to read the system's.
write_script libzmq.a ''
for name in zmq protobuf-lite protobuf protoc; do write_scripts $name; done
if [[ ! -e $deps/bin/protoc ]] && protoc=$(command -v protoc); then
  ln -sf "$protoc" "$deps/bin/protoc"
fi
