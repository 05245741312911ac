#!/usr/bin/env bash
# Usage: seal-archive.sh RUST_ARCHIVE RUST_SHARED_LIBRARY OUTPUT
#
# Rewrites cargo's static library as one object that defines only the C ABI. Cargo's also exports the whole
# Rust runtime, which clashes with any other Rust library in the same program.
set -euo pipefail

archive=$1 shared=$2 output=$3
work=$(mktemp -d "$output.XXXXXX")
trap 'rm -rf "$work"' EXIT

# Read from the shared library, because nm can fail on an archive that holds LLVM bitcode.
"${NM:-nm}" --dynamic --defined-only "$shared" | awk '$3 ~ /^pslite_/ { print $3 }' >"$work/exports"
mapfile -t exports <"$work/exports"

# Without --force-group-allocation, the final link could drop one of our sections for another library's of
# the same name, and leave our now local references to it dangling.
"${LD:-ld}" --relocatable --gc-sections --force-group-allocation "${exports[@]/#/--undefined=}" \
  "$archive" -o "$work/pslite_rs.o"

# ld keeps the imports of the code that it dropped, and makes the weak ones strong. A shared library built from
# the archive would then seem to need functions that its glibc lacks.
"${READELF:-readelf}" --syms --wide "$work/pslite_rs.o" | awk '$7 == "UND" && $8 { print $8 }' >"$work/imports"

edits=(--keep-global-symbols="$work/exports" --strip-unneeded-symbols="$work/imports" --remove-section='.llvm*')
# Cargo applies the profile's `strip` only to what it links, so follow what it did there.
if [[ $("${READELF:-readelf}" --section-headers --wide "$shared") != *.debug_info* ]]; then
  edits+=(--strip-debug)
fi
"${OBJCOPY:-objcopy}" "${edits[@]}" "$work/pslite_rs.o"

"${AR:-ar}" rcsD "$work/sealed.a" "$work/pslite_rs.o"
mv "$work/sealed.a" "$output"
