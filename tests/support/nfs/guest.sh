#!/usr/bin/env bash
# The first process of the User-Mode Linux: an NFS server on /mnt/share, and a client on /mnt/HOST for each host.
# Usage: guest.sh PYTHON MOUNT_OPTIONS HOST...
set -euo pipefail
python=$1 options=$2
shift 2
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs scratch /run
mount -t tmpfs scratch /mnt
mount -t tmpfs scratch /var/lib/nfs
mkdir /run/lib /run/rpcbind /mnt/share /var/lib/nfs/v4recovery
ln -s /usr/lib/uml/modules /run/lib/modules
modprobe --dirname /run --all ipv6 nfsd nfsv3 nfsv4

ip link set lo up
ip address add 10.89.0.2/30 dev eth0
ip link set eth0 up

mount -t tmpfs -o size=1g,mode=777 share /mnt/share
mount -t nfsd nfsd /proc/fs/nfsd
touch /var/lib/nfs/etab
rpcbind
exportfs -i -o rw,root_squash,no_subtree_check,fsid=0 localhost:/mnt/share
rpc.mountd
rpc.nfsd --grace-time 10 4

# Version 4 names an export from the root of all exports, which this one is.
[[ $options == *vers=4* ]] && export=/ || export=/mnt/share
number=0
for host in "$@"; do
  mkdir "/mnt/$host"
  # Version 4 takes mounts of one address and name for one client, and does not tell a client of its own writes.
  number=$((number + 1))
  printf %s "$host" >/sys/module/nfs/parameters/nfs4_unique_id
  mount -t nfs -o "nosharecache,nolock,$options" "127.0.0.$number:$export" "/mnt/$host"
done

exec "$python" -I -S "$(dirname "$0")/calls.py"
