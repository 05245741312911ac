#!/usr/bin/env bash
# Usage: pack-binary.sh SOURCE.tar.gz VERSION USE_ZMQ STATIC_LIBRARY SHARED_LIBRARY TOOL OUTPUT.tar.gz
#
# Packs what a C or C++ build needs of the source archive, with the libraries and pslite in place of the Rust code.
set -euo pipefail

source_archive=$1 version=$2 use_zmq=$3 static=$4 shared=$5 tool=$6 output=$7
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
sources=$work/sources
root=$work/$(basename "$output" .tar.gz)

mkdir -p "$sources" "$root/src"
tar --extract --gzip --strip-components=1 --directory="$sources" <"$source_archive"
install -D -m 644 "$static" "$root/prebuilt/libpslite_rs.a"
install -m 755 "$shared" "$root/prebuilt/libpslite_rs.so"
install -m 755 "$tool" "$root/prebuilt/pslite"
echo "$version" >"$root/prebuilt/version"
echo 'BytePS looks for this folder. The Rust code is in the source archive, and built in ../prebuilt.' \
  >"$root/src/README"

features=tool
((use_zmq == 0)) || features+=,zmq
rust_docs=$("${RUSTC:-rustc}" --print sysroot)/share/doc/rust
(
  shopt -s nullglob
  cd "$sources"
  cp --recursive --parents --target-directory="$root" LICENSE README.md CHANGELOG.md CONTRIBUTING.md Makefile \
    CMakeLists.txt cmake docs examples/*.c examples/*.cc include make scripts/{make-deps,setup}.sh tests/*.sh \
    tests/test_ipc_benchmark tests/cpp/*benchmark* tests/cpp/gpu/driver.h

  crates=$("${CARGO:-cargo}" tree --locked --no-default-features --features "$features" \
    --edges normal,no-proc-macro --prefix none | awk '$1 != "pslite_rs" { print $1 "-" substr($2, 2) }' | sort -u)
  for crate in $crates; do
    licences=("vendor/$crate"/{LICEN[CS]E,COPYING,COPYRIGHT,NOTICE}*)
    # This crate only names its licences. We take Apache's, whose text is the same for everyone.
    if [[ $crate == zmq-sys-* ]] && grep -qx 'license = "MIT/Apache-2.0"' "vendor/$crate/Cargo.toml"; then
      licences+=(LICENSE)
    fi
    ((${#licences[@]} > 0)) || { echo "dist: the crate $crate has no licence file" >&2 && exit 1; }
    install -D -m 644 --target-directory="$root/licenses/$crate" "${licences[@]}"
  done
)

if ((use_zmq)); then
  crate=("$sources"/vendor/zeromq-src-*)
  libzmq=${crate[0]}/vendor
  install -D -m 644 --target-directory="$root/licenses/libzmq" "$libzmq"/{AUTHORS,COPYING,COPYING.LESSER}
  install -m 644 "$libzmq/external/sha1/license.txt" "$root/licenses/libzmq/LICENSE-sha1"
  # The licence's exception speaks of executables, and these are libraries. So the source goes with them.
  "$(dirname "$0")/pack-folder.sh" "${crate[0]}" "$root/licenses/libzmq/source.tar.gz" >/dev/null
  cat >"$root/licenses/libzmq/NOTICE" <<NOTICE
The libraries in prebuilt/ contain libzmq ${crate[0]##*+}, unmodified. Its copyright is with those named in AUTHORS.
It is covered by the GNU Lesser General Public License, version 3 or later, with an exception for static linking:
see COPYING.LESSER and COPYING. Its SHA-1 code is covered by LICENSE-sha1.

source.tar.gz is its source, with the script that compiles it. To link another libzmq, build the libraries from
$(basename "$source_archive"), as docs/installing.md describes.

They also contain parts of GCC's libstdc++, under the GCC Runtime Library Exception.
NOTICE
fi

# The standard library is linked in too. Not every toolchain comes with the list of its authors.
install -D -m 644 LICENSE "$root/licenses/rust-std/LICENSE-APACHE"
if [[ -e $rust_docs/COPYRIGHT-library.html ]]; then
  install -m 644 "$rust_docs/COPYRIGHT-library.html" "$root/licenses/rust-std"
else
  echo "dist: $rust_docs has no COPYRIGHT-library.html, so the archive lacks Rust's copyright notices" >&2
fi

"$(dirname "$0")/pack-folder.sh" "$root" "$output"
