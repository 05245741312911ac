#!/usr/bin/env bash
# Usage: pack-source.sh OUTPUT.tar.gz
#
# Packs the project in the current folder with every crate that it needs, so that it builds offline.
set -euo pipefail

output=$1
name=$(basename "$output" .tar.gz)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ -e .git ]]; then
  list=(git ls-files -z)
else
  # An unpacked archive has no index, but its .gitignore still tells sources from products.
  git init --quiet --bare "$work/git"
  list=(git --git-dir="$work/git" --work-tree=. ls-files -z --others --exclude-standard)
fi
mkdir -p "$work/$name/.cargo"
"${list[@]}" -- ':!vendor' ':!.cargo' | xargs -0 cp --parents --no-dereference --target-directory="$work/$name"

"${CARGO:-cargo}" vendor --quiet --locked --respect-source-config --versioned-dirs --sync python/Cargo.toml \
  "$work/$name/vendor"
# An unpacked archive has the last part already.
sed '/^\[source\./,$d' .cargo/config.toml >"$work/$name/.cargo/config.toml"
cat >>"$work/$name/.cargo/config.toml" <<'CONFIG'
[source.crates-io]
replace-with = "vendored"

[source.vendored]
directory = "vendor"
CONFIG

"$(dirname "$0")/pack-folder.sh" "$work/$name" "$output"
