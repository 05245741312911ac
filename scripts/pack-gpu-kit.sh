#!/usr/bin/env bash
# Usage: pack-gpu-kit.sh FOLDER [PLACE=]PROGRAM...
#
# Makes FOLDER afresh, with the kit's scripts and a stripped copy of each program or library. A copy has the same
# path in the folder as the original has here, unless it is given another place.
set -euo pipefail

# With the sources beside it, it must stay under 64 MiB.
MOST_MIB=56

fail() {
  echo "gpu-kit: $*" >&2
  exit 1
}

folder=$1 scripts=$(dirname "$0") readelf=${READELF:-readelf}
shift
mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"

install -m 755 "$scripts/gpu-kit-run.sh" "$work/run.sh"
install -m 755 "$scripts/hardware-report.sh" "$work/report.sh"
install -m 644 "$scripts/gpu-kit-speeds.sh" "$work/speeds.sh"
copies=()
for program; do
  copies+=("$work/${program%%=*}")
  install -D --strip --strip-program="${STRIP:-strip}" "${program#*=}" "${copies[-1]}"
done

libraries=$("$readelf" --dynamic "${copies[@]}" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' | sort -u)
if others=$(grep -Ev '^(ld-linux.*|lib(c|m|dl|rt|util|pthread|gcc_s)\.so\.[0-9]+)$' <<<"$libraries"); then
  fail "a host that has only the driver may lack ${others//$'\n'/, }"
fi
glibc=$("$readelf" --version-info "${copies[@]}" | grep -o 'GLIBC_[0-9][0-9.]*' | sort -V | tail -n 1)
echo "Linux on $(uname -m), glibc ${glibc#GLIBC_} or later, and libgcc_s" >"$work/needs.txt"

read -r mib _ < <(du --summarize --apparent-size --block-size=1M "$work")
((mib <= MOST_MIB)) || fail "it has $mib MiB, and may have $MOST_MIB"
rm -rf "$folder"
mv "$work" "$folder"
echo "gpu-kit: $folder has $mib MiB, and needs $(<"$folder/needs.txt")"
