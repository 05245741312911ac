#!/usr/bin/env bash
# Usage: compare.sh FOLDER [UPSTREAM]
#
# Prints the tables of docs/performance.md, from FOLDER's `stream`, `mpi` and `floor`. UPSTREAM is
# tests/cpp/curves/stream.cc, built against another ps-lite.
set -euo pipefail
shopt -s inherit_errexit

folder=$1 upstream=${2:-} rounds=${ROUNDS:-5}
# shellcheck source=tests/measure/figures.sh
source "$(dirname "$0")/figures.sh"

# FACTOR SUBJECT...: the rest of a row. A subject that was not measured gets an empty cell.
cells() {
  local factor=$1 subject
  for subject in "${@:2}"; do
    awk -v median="${medians[$subject]:-}" -v factor="$factor" \
      'BEGIN { value = median * factor; printf median == "" ? " |" : value < 100 ? " %.3g |" : " %.0f |", value }'
  done
  echo
}

# TITLE FACTOR 'FURTHER SUBJECTS' BYTES [VARIANT]
row() {
  measure "$rounds" "shm tcp ${upstream:+upstream} $3" "${@:4}"
  echo "| $1 |$(cells "$2" shm mpi/shm memcpy relay tcp mpi/tcp socket upstream)"
}

# A round trip of 64 bytes each way is two requests.
thousand_requests_per_gbps=$(awk 'BEGIN { print 1e9 / 8 / 64 * 2 / 1000 }')
mpi='mpi/shm mpi/tcp'
echo "| Workload | Shared memory | MPI | \`memcpy\` floor | Relay floor | TCP | MPI over TCP | Socket floor | dmlc/ps-lite |"
echo '|---|---|---|---|---|---|---|---|---|'
row 'Dense, Gbps' 1 "$mpi memcpy relay socket" 1024000
row 'Medium, Gbps' 1 "$mpi memcpy relay socket" 65536
row 'Sparse, Gbps' 1 '' 64 sparse
row 'ResNet, Gbps' 1 '' 4 resnet
row 'Small, thousand requests a second' "$thousand_requests_per_gbps" "$mpi" 64
row 'Callbacks, thousand requests a second' "$thousand_requests_per_gbps" '' 64 callbacks
row '32 threads, thousand requests a second' 0.001 '' 64 threads
row 'Busy host, thousand requests a second' 0.001 '' 64 busy
row 'Round trip, µs' 1 "$mpi" 8 round-trip

echo
echo '| Handler threads | Shared memory | TCP |'
echo '|---|---|---|'
for threads in 1 2 4 8; do
  WORKERS=8 measure "$rounds" 'shm tcp' 64 blocking "$threads"
  echo "| $threads |$(cells 1 shm tcp)"
done

echo
echo "| Share of one pair's rate | Servers by workers | Shared memory | TCP |"
echo '|---|---|---|---|'
# TITLE SHAPE BYTES [VARIANT]
row_of_job() {
  measure "$rounds" "shm shm@$2 tcp tcp@$2" "${@:3}"
  awk -v title="$1" -v shape="${2/x/ by }" -v shm="${medians[shm]}" -v shm_job="${medians[shm@$2]}" \
    -v tcp="${medians[tcp]}" -v tcp_job="${medians[tcp@$2]}" \
    'BEGIN { printf "| %s | %s | %.2f | %.2f |\n", title, shape, shm_job / shm, tcp_job / tcp }'
}
row_of_job Dense 4x4 1024000
row_of_job Sparse 4x4 64 sparse
row_of_job Small 4x4 64
row_of_job 'Small, on one link' 64x1 64 one-link
row_of_job 'Small, on one link' 1x64 64 one-link
