# shellcheck shell=bash
# What curves.sh and compare.sh share: running one workload of tests/cpp/curves on several subjects in turn.
# They set `folder`, which has the programs, and `upstream`, which is empty or stream.cc built against another ps-lite.

launch=$(dirname "${BASH_SOURCE[0]}")/../local.sh
export DMLC_NODE_HOST=127.0.0.1

# PROGRAM [ARGUMENT...]: the sum of the workers' figures.
job() {
  DMLC_PS_ROOT_PORT=$((20000 + RANDOM % 10000)) "$launch" "${SERVERS:-1}" "${WORKERS:-1}" "$@" 2>"${folder:?}/log" |
    awk '{ sum += $1 } END { print sum }' || { cat "$folder/log" >&2 && false; }
}

# ENGINE TRANSPORT ARGUMENT...: in a network namespace, since Open MPI listens on every interface.
mpi_job() {
  local options
  case $1/$2 in
    ob1/shm) options=(--mca btl 'self,sm') ;;
    ob1/tcp) options=(--mca btl 'self,tcp' --mca btl_tcp_if_include lo) ;;
    ucx/*) options=(--mca pml_ucx_tls any --mca pml_ucx_devices any -x "UCX_TLS=self,${2/shm/sm}" -x UCX_NET_DEVICES=lo) ;;
  esac
  unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    mpirun --allow-run-as-root -n 2 --mca pml "$1" "${options[@]}" "$folder/mpi" "${@:3}" 2>"$folder/log" ||
    { cat "$folder/log" >&2 && false; }
}

# SUBJECT BYTES [VARIANT...]. A subject such as `shm@4x2` is a job of four servers and two workers.
figure() {
  local subject=$1
  shift
  case $subject in
    *@*)
      local shape=${subject#*@}
      SERVERS=${shape%x*} WORKERS=${shape#*x} figure "${subject%@*}" "$@"
      ;;
    memcpy | relay | socket) "$folder/floor" "$1" "$subject" ;;
    pool) PS_TRANSPORT=shm job "$folder/stream" "$1" pool ;;
    direct | ring) PS_TRANSPORT=shm PS_SHM_COPY=$subject job "$folder/stream" "$@" ;;
    shm | tcp | zmq) PS_TRANSPORT=$subject job "$folder/stream" "$@" ;;
    ob1/* | ucx/*) mpi_job "${subject%/*}" "${subject#*/}" "$@" ;;
    upstream) job "${upstream:?}" "$@" ;;
  esac
}

# ROUNDS 'SUBJECT...' BYTES [VARIANT...]: sets `medians`, by subject, from interleaved runs. For `mpi/shm` and `mpi/tcp`
# the better of Open MPI's two engines counts.
declare -A medians
measure() {
  local rounds=$1 subjects subject better=tail
  local -A samples=()
  read -ra subjects <<<"$(sed -E 's,mpi/([a-z]+),ob1/\1 ucx/\1,g' <<<"$2")"
  shift 2
  for _ in $(seq "$rounds"); do
    for subject in "${subjects[@]}"; do
      samples[$subject]+=$(figure "$subject" "$@")$'\n'
    done
  done
  medians=()
  for subject in "${subjects[@]}"; do
    medians[$subject]=$(printf %s "${samples[$subject]}" | sort -g | sed -n "$(((rounds + 1) / 2))p")
  done
  [[ ${2:-} != round-trip ]] || better='head'
  for subject in shm tcp; do
    [[ -v medians[ucx/$subject] ]] || continue
    medians[mpi/$subject]=$(printf '%s\n' "${medians[ob1/$subject]}" "${medians[ucx/$subject]}" | sort -g | $better -n 1)
  done
}
