# shellcheck shell=bash
# The part `speeds` of gpu-kit-run.sh, whose functions and variables it uses.
# shellcheck disable=SC2154

# Whole numbers, since bash has no others: speeds are in Mbps, and shares in hundredths.
STAGED_TARGET=80
IPC_TARGET=70

mbps_of() { printf '%.0f' "${1}e3"; }
gbps_of() { printf '%d.%d' $(($1 / 1000)) $(($1 % 1000 / 100)); }
hundredths() { printf '%d.%02d' $(($1 / 100)) $(($1 % 100)); }

add_row() {
  local row
  printf -v row '  %-24s %9s %9s %6s %6s  %-12s %s' "$@"
  row=${row%"${row##*[^ ]}"}
  echo "$row"
  notes+=("$row")
}

# Usage: transfer WHAT TRANSPORT push|pull WORKER_GPUS SERVER_GPUS. Sets `mbps`.
transfer() {
  run_benchmark "$1" PS_TRANSPORT="$2" TEST_NUM_GPU_WORKER="$4" TEST_NUM_CPU_WORKER=$((1 - $4)) \
    TEST_NUM_GPU_SERVER="$5" TEST_NUM_CPU_SERVER=$((1 - $5)) NUM_KEY_PER_SERVER="$values" LOG_DURATION=1 \
    -- "$bytes" "$rounds" "$3_only" || return
  [[ $report =~ Verified\ goodput:\ ([0-9.]+) ]]
  mbps=$(mbps_of "${BASH_REMATCH[1]}")
}

# Usage: require_path WHAT PATH. Judges the last transfer by the worker's rows in its table of GPU paths, and sets
# `share`. It cannot ask for all bytes: the samples of the link follow a command at once, and a push that finds the
# server's handler still in that is staged.
require_path() {
  local line expected=0 all=0 table=''
  while IFS= read -r line; do
    [[ $line =~ ^\ +(worker|server)\ 0\ +(ipc|rdma|staged)\ +([0-9]+) ]] || continue
    table+=$line$'\n'
    [[ ${BASH_REMATCH[1]} == worker ]] || continue
    all=$((all + BASH_REMATCH[3]))
    [[ ${BASH_REMATCH[2]} != "$2" ]] || expected=$((expected + BASH_REMATCH[3]))
  done <<<"$report"
  share="$((100 * expected / (all > 0 ? all : 1)))% $2"
  ((expected >= bytes * values * rounds)) && return
  printf '%s' "$table"
  failed "$1: only $expected of $all bytes took the path '$2'"
  return 1
}

# Usage: add_ratio WHAT FLOOR TARGET, for the last transfer.
add_ratio() {
  local ratio=$((100 * mbps / ($2 > 0 ? $2 : 1))) verdict=met
  ((ratio >= $3)) || verdict=MISSED
  [[ ! $is_small ]] || verdict='not judged: too small'
  [[ ! $is_double ]] || verdict='not judged: the double'
  add_row "$1" "$(gbps_of "$mbps")" "$(gbps_of "$2")" "$(hundredths $ratio)" "$(hundredths "$3")" "$share" \
    "$verdict"
}

# Usage: measure_staged TRANSPORT push|pull PINNED_COPY_MBPS
measure_staged() {
  local what="staged $2, $1" link path=''
  transfer "host $2, $1" "$1" "$2" 0 0 || return 0
  link=$mbps
  [[ $report =~ \ shm\ (\([a-z]+\)) ]] && path=" ${BASH_REMATCH[1]}"
  add_row "host $2, $1$path" "$(gbps_of "$link")"
  transfer "$what" "$1" "$2" 1 0 && require_path "$what" staged || return 0
  add_ratio "$what" $((link < $3 ? link : $3)) $STAGED_TARGET
}

speeds() {
  local bytes=$((64 << 20)) values=16 rounds=7 output copy gbps transport operation
  local -A copies
  # The double's memory is the host's, and its copies are slow.
  [[ ! $is_double ]] || values=2 rounds=3
  [[ ! $is_small ]] || bytes=$((1 << 20)) values=4 rounds=3

  output=$("$kit/build/tests/gpu_copies" "$bytes" $values $rounds) || { failed 'the bare copies' && return; }
  while read -r copy gbps; do copies[$copy]=$(mbps_of "$gbps"); done <<<"$output"
  notes+=("Gbps, the median of $rounds rounds of $values values of $((bytes >> 20)) MiB, with every byte verified:")
  echo "${notes[-1]}"
  add_row '' measured floor ratio target path
  add_row 'pinned copy from the GPU' "$(gbps_of "${copies[download]}")"
  add_row 'pinned copy to the GPU' "$(gbps_of "${copies[upload]}")"
  add_row 'copy within the GPU' "$(gbps_of "${copies[on_device]}")"

  for transport in tcp shm; do
    measure_staged $transport push "${copies[download]}"
    measure_staged $transport pull "${copies[upload]}"
  done
  # A staged push goes through the ring, whatever host memory would do.
  PS_SHM_COPY=ring transfer 'host push, shm (ring)' shm push 0 0 && add_row 'host push, shm (ring)' "$(gbps_of "$mbps")"
  for operation in push pull; do
    transfer "IPC $operation" shm $operation 1 1 || continue
    require_path "IPC $operation" ipc || continue
    add_ratio "IPC $operation" "${copies[on_device]}" $IPC_TARGET
  done
}
