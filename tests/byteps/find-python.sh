#!/usr/bin/env bash
# Prints a Python that can build and run BytePS on this host, or fails and prints why there is none.
set -euo pipefail

refuse() {
  echo "$*"
  exit 1
}

[[ $(uname -m) == x86_64 ]] || refuse "BytePS compiles only for x86-64, and this host is $(uname -m)"

refusal=$(unshare --user --map-root-user --net --mount mount -t tmpfs tmpfs /dev/shm 2>&1) ||
  refuse "each worker needs a /dev/shm of its own, and this host allows no such namespace: $refusal"

suitable='
import ensurepip, os, sys, sysconfig
assert sys.version_info[:2] in [(3, 10), (3, 11)] and os.path.exists(sysconfig.get_path("include") + "/Python.h")
print(sys.executable)'
for python in python3 python3.11 python3.10; do
  "$python" -c "$suitable" 2>/dev/null && exit
done
refuse "the pinned MXNet and NumPy need Python 3.10 or 3.11 with venv and headers, and the PATH has neither"
