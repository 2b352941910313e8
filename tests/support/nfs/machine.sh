#!/usr/bin/env bash
# The first process of the NFS lab, inside namespaces that lab.py has made for it. It boots the guest, and
# mounts each of the guest's views. Usage: machine.sh LAB_FOLDER PYTHON MOUNT_OPTIONS HOST...
set -euo pipefail
lab=$1 python=$2 options=$3
shift 3
here=$(dirname "$(realpath "$0")")

ip tuntap add name guest mode tap
ip address add 10.89.0.1/30 dev guest
ip link set guest up

# The guest's root is this machine's, read-only. A kernel's command line has no quoting, so a file has the words.
printf '#!/bin/bash\nexec bash %s\n' "$(printf '%q ' "$here/guest.sh" "$python" "$options" "$@")" >"$lab/init"
chmod +x "$lab/init"
{
  linux.uml mem=1536M rootfstype=hostfs ro "init=$lab/init" "uml_dir=$lab" eth0=tuntap,guest \
    con=null con0=null,fd:1 quiet </dev/null || true
  kill -USR1 1
} &
trap 'exit 1' USR1

mounts=()
trap 'umount --lazy --quiet "${mounts[@]}"' EXIT
for view in share "$@"; do
  mounts+=("$lab/$view")
  "$python" -P "$here/mount.py" "/mnt/$view" "$lab/$view" </dev/null &
done

# The lab lives as long as its owner holds this pipe.
read -r _ || true
