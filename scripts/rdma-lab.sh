#!/bin/bash
# rdma-lab.sh COMMAND [ARG...]: run a command on a machine with a Soft-RoCE device.
#
# Boots Debian's kernel under QEMU software emulation, with no network to the
# outside, and runs COMMAND there as root, in this directory, with this
# environment and no stdin. The host's files are visible read-only, so build
# first. /tmp (a view of the host's), /dev/shm and /run are writable; what is
# written there is discarded. Needs an x86-64 Debian host. Not a sandbox.
#
# Settings:     RDMA_LAB_TIMEOUT (seconds, boot included; 600), RDMA_LAB_CPUS (2),
#               RDMA_LAB_MEM (MiB; 2048)
# COMMAND gets: RDMA_LAB_DEVICE (verbs device), RDMA_LAB_IFACE, RDMA_LAB_ADDR, and
#               RDMA_LAB_OTHER_ADDR, which is local too and can stand for a second host
# Exit status:  COMMAND's; 124 if time ran out; 125 if the lab itself failed.
set -Eeuo pipefail
trap 'exit 125' ERR
say() { echo "rdma-lab: $*" >&2; }
(($#)) || { say "usage: rdma-lab.sh COMMAND [ARG...]"; exit 125; }

mapfile -d '' caller_env < <(env -0)
PATH=$PATH:/usr/sbin:/sbin
limit=${RDMA_LAB_TIMEOUT:-600}
cache=$(realpath -m "${XDG_CACHE_HOME:-$HOME/.cache}/rdma-lab")
image=$cache/$(sha256sum <"$0" | cut -c1-12) # rebuilt when this script changes
mkdir -p "$cache"
job=$(mktemp -d "$cache/job.XXXXXX")
vm=
trap '[[ -z $vm ]] || { kill "$vm" && wait "$vm"; } 2>/dev/null || :; rm -rf "$job"' EXIT

as_root() { if ((EUID)); then sudo "$@"; else "$@"; fi; }

install_packages() {
  local p missing=()
  for p in qemu-system-x86 cpio kmod iproute2 ibverbs-providers ibverbs-utils rdmacm-utils; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$p" 2>/dev/null || :) == installed ]] || missing+=("$p")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  as_root apt-get -qq update || say "apt-get update failed, trying the old lists"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}"
}

download_kernel() {
  kernel=$(apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: linux-image-//p') &&
    apt-get -qq -o APT::Sandbox::User=root download "linux-image-$kernel" busybox-static
}

build_image() {
  local deb module n=100
  say "preparing the kernel in $image"
  mkdir -p build/{root,image,initramfs/{bin,modules,host,job,rw}}
  cd build
  download_kernel || { as_root apt-get -qq update; download_kernel; }
  for deb in ./*.deb; do dpkg -x "$deb" root; done
  depmod -b root "$kernel"
  modprobe -C /dev/null -d root -S "$kernel" --show-depends -a virtio_pci virtio_console \
    9pnet_virtio 9p overlay dummy veth crc32_generic rdma_rxe rdma_ucm |
    awk 'sub("^insmod .*/root/lib/", "root/lib/") && !seen[$1]++ { print $1 }' |
    while read -r module; do cp "$module" "initramfs/modules/$((n++)).ko"; done
  cp root/bin/busybox initramfs/bin/
  cat >initramfs/init <<'INIT'
#!/bin/busybox sh
set -e
/bin/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o ro,trans=virtio,msize=512000,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
mount -t tmpfs run /host/run
mount -t tmpfs rw /rw
mkdir -m 1777 /rw/upper /rw/work /host/dev/shm /host/run/lab
mount -t tmpfs shm /host/dev/shm
mount -t overlay -o lowerdir=/host/tmp,upperdir=/rw/upper,workdir=/rw/work tmp /host/tmp
mount -t 9p -o trans=virtio job /host/run/lab
exec switch_root /host /bin/bash /run/lab/guest
INIT
  chmod +x initramfs/init
  (cd initramfs && find . | cpio --quiet -o -H newc -R 0:0) >image/initramfs
  cp "root/boot/vmlinuz-$kernel" image/kernel
  mv image "$image"
  cd ..
}

# Process 1 of the guest. The command gets its own PID namespace, so whatever
# it leaves running ends with it and its output is flushed before power-off.
# shellcheck disable=SC2317,SC2329 # called in the guest
guest() {
  set -e
  export PATH=/usr/sbin:/usr/bin:/sbin:/bin
  local device=rxe0 iface=lab0 addr=192.0.2.1 other_addr=192.0.2.2
  ln -s /proc/self/fd /dev/fd
  ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
  echo localhost >/proc/sys/kernel/hostname
  ip link set lo up
  ip link add "$iface" mtu 9000 up type dummy
  ip address add "$addr/24" dev "$iface"
  ip route add local "$other_addr" dev lo
  rdma link add "$device" type rxe netdev "$iface"
  chmod 666 /dev/infiniband/*
  mkfifo -m 666 /run/out /run/err
  cat /run/out >/dev/vport*p1 &
  cat /run/err >/dev/vport*p2 &
  set +e
  # shellcheck disable=SC2016 # expanded by the inner shell
  unshare --pid --fork --mount-proc env -i "${caller_env[@]}" \
    RDMA_LAB_DEVICE="$device" RDMA_LAB_IFACE="$iface" RDMA_LAB_ADDR="$addr" RDMA_LAB_OTHER_ADDR="$other_addr" \
    /bin/bash -c 'cd "$1" || exit 125; shift; (exec -- "$@"); exit' rdma-lab "$@" \
    </dev/null >/run/out 2>/run/err
  echo $? >/run/lab/status
  wait
  echo o >/proc/sysrq-trigger
  sleep 60
}

{ declare -p caller_env; declare -f guest; printf '%q ' guest "$PWD" "$@"; } >"$job/guest"
cd "$job"
{ flock 9; install_packages; [[ -d $image ]] || build_image; } 9>"$cache/lock" >&2 </dev/null

: >console
mkfifo out err
cat out &
cat err >&2 &
# Emulation is slow at ERMS and FSRM copies, at reading the HPET, and at code that moves between processes.
timeout --foreground -k 5 "$limit" qemu-system-x86_64 \
  -accel tcg -cpu max,la57=off,erms=off,fsrm=off -smp "${RDMA_LAB_CPUS:-2}" -m "${RDMA_LAB_MEM:-2048}" \
  -nodefaults -nic none -display none -no-reboot -serial file:console \
  -kernel "$image/kernel" -initrd "$image/initramfs" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off norandmaps tsc=reliable init_on_alloc=0 cryptomgr.notests' \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs local,path=.,mount_tag=job,security_model=none \
  -device virtio-serial \
  -chardev file,id=out,path=/dev/fd/3 -device virtserialport,chardev=out,nr=1 \
  -chardev file,id=err,path=/dev/fd/4 -device virtserialport,chardev=err,nr=2 \
  </dev/null 3>out 4>err &
vm=$!
wait "$vm" && result=0 || result=$?
vm=
wait
[[ ! -s status ]] || exit "$(<status)"
tail -n 60 console >&2
((result != 124)) || { say "no result after $limit s"; exit 124; }
say "the guest stopped before the command finished"
exit 125
