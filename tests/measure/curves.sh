#!/usr/bin/env bash
# Usage: curves.sh FOLDER [UPSTREAM]
#
# Measures goodput against message size with FOLDER's `stream`, `mpi` and `floor`, and writes goodput.dat and
# goodput.svg there. UPSTREAM is tests/cpp/curves/stream.cc, built against another ps-lite.
set -euo pipefail
shopt -s inherit_errexit

folder=$1 upstream=${2:-}
# shellcheck source=tests/measure/figures.sh
source "$(dirname "$0")/figures.sh"

subjects=(memcpy relay pool shm ring mpi/shm socket tcp mpi/tcp zmq)
titles=('memcpy floor' 'Relay floor' 'Pool tensors' 'Shared memory' 'Shared memory, ring alone' 'MPI, shared memory'
  'Socket floor' TCP 'MPI, TCP' ZeroMQ)
[[ -z $upstream ]] || subjects+=(upstream) titles+=(dmlc/ps-lite)

{
  echo "Bytes$(printf '\t%s' "${titles[@]}")"
  for bytes in 64 512 4096 16384 65536 262144 1024000 16777216; do
    measure 3 "${subjects[*]}" $bytes
    echo "$bytes$(for subject in "${subjects[@]}"; do printf '\t%s' "${medians[$subject]}"; done)"
  done
} | tee "$folder/goodput.dat"

cd "$folder"
gnuplot <<'END'
set terminal svg size 860, 480 font 'sans-serif,13' background 'white'
set output 'goodput.svg'
set datafile separator tab
set logscale x 2; set logscale y; set xrange [2**5.7:2**24.3]
set xtics ('64 B' 2**6, '512 B' 2**9, '4 KiB' 2**12, '64 KiB' 2**16, '1 MiB' 2**20, '16 MiB' 2**24); set grid
set xlabel 'Message size'; set ylabel 'Goodput in one direction, Gbps'
set key bottom right autotitle columnhead
colours = '#000000 #777777 #009e73 #0072b2 #56b4e9 #6a3d9a #aaaaaa #e69f00 #b39ddb #cc79a7 #d55e00'
stats 'goodput.dat' using 2 nooutput
do for [curve = 1:11] {
  set style line curve linecolor rgb word(colours, curve) linewidth 2 pointtype curve + 3
}
set style line 1 dashtype 2; set style line 2 dashtype 2; set style line 7 dashtype 2
plot for [curve = 1:STATS_columns - 1] 'goodput.dat' using 1:(column(curve + 1)) \
  title columnhead(curve + 1) with linespoints linestyle curve
END
