#!/usr/bin/env bash
# Usage: with-rdma.sh COMMAND [ARGUMENT...]
#
# Runs a command here if an RDMA port is active, and otherwise in the virtual machine of rdma-lab.sh.
set -euo pipefail

if [[ -d /dev/infiniband ]] && grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; then
  exec "$@"
fi
exec "$(dirname "$0")/rdma-lab.sh" "$@"
