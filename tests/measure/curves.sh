#!/usr/bin/env bash
# Usage: curves.sh FOLDER [UPSTREAM]
#
# Measures goodput against message size with FOLDER's `stream` and `floor`, and writes goodput.dat and goodput.svg
# there. UPSTREAM is tests/cpp/curves/stream.cc, built against another ps-lite.
set -euo pipefail

folder=$1 upstream=${2:-}
launch=$(dirname "$0")/../local.sh
export DMLC_NODE_HOST=127.0.0.1

curves=('memcpy floor' 'Relay floor' 'Pool tensors' 'Shared memory, direct' 'Shared memory, ring' 'Socket floor' TCP ZeroMQ)
[[ -z $upstream ]] || curves+=(dmlc/ps-lite)

job() {
  DMLC_PS_ROOT_PORT=$((20000 + RANDOM % 10000)) "$launch" 1 1 "$@" 2>"$folder/log" || { cat "$folder/log" >&2 && false; }
}

# CURVE BYTES
goodput() {
  case $1 in
    'memcpy floor') "$folder/floor" "$2" memcpy ;;
    'Relay floor') "$folder/floor" "$2" relay ;;
    'Socket floor') "$folder/floor" "$2" socket ;;
    'Pool tensors') PS_TRANSPORT=shm job "$folder/stream" "$2" pool ;;
    'Shared memory, '*) PS_TRANSPORT=shm PS_SHM_COPY=${1##* } job "$folder/stream" "$2" ;;
    TCP) PS_TRANSPORT=tcp job "$folder/stream" "$2" ;;
    ZeroMQ) PS_TRANSPORT=zmq job "$folder/stream" "$2" ;;
    *) job "$upstream" "$2" ;;
  esac
}

{
  echo "Bytes$(printf '\t%s' "${curves[@]}")"
  for bytes in 64 512 4096 16384 65536 262144 1024000 16777216; do
    samples=()
    for _ in 1 2 3; do
      for index in "${!curves[@]}"; do
        samples[index]+=$(goodput "${curves[index]}" $bytes)$'\n'
      done
    done
    echo "$bytes$(for three in "${samples[@]}"; do printf '\t%s' "$(printf %s "$three" | sort -g | sed -n 2p)"; done)"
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
colours = '#000000 #777777 #009e73 #0072b2 #56b4e9 #aaaaaa #e69f00 #cc79a7 #d55e00'
stats 'goodput.dat' using 2 nooutput
do for [curve = 1:9] {
  set style line curve linecolor rgb word(colours, curve) linewidth 2 pointtype curve + 3
}
set style line 1 dashtype 2; set style line 2 dashtype 2; set style line 6 dashtype 2
plot for [curve = 1:STATS_columns - 1] 'goodput.dat' using 1:(column(curve + 1)) \
  title columnhead(curve + 1) with linespoints linestyle curve
END
