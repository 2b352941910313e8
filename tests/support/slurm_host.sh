#!/usr/bin/env bash
# The first process of one host in the Slurm lab, inside namespaces that slurm_lab.py has made for it.
# Usage: slurm_host.sh LAB_FOLDER HOST SLURM_PREFIX [NFS_VIEW NFS_MOUNT_POINT]
set -euo pipefail
lab=$1 host=$2 prefix=$3

mount() { "$lab/mount" "$@"; } # The installed one is set-user-ID, which in here means ada.

hostname "$host"
if [[ $host == login ]]; then
  mount -t tmpfs lab /run
  mkdir /run/scratch
  for file in hosts passwd group; do mount --bind "$lab/$file" "/etc/$file"; done
  mount --bind "$lab" /etc/slurm # for jobs that get none of our variables
  if [[ $prefix && -d $prefix/usr/bin ]]; then # Debian's programs have their paths built in.
    for file in "$prefix"/usr/{bin/*,sbin/*,lib/*/slurm-wlm}; do
      installed=${file#"$prefix"}
      [[ -e $installed ]] || installed=${installed%-wlm}
      [[ ! -e $installed ]] || mount --bind "$file" "$installed"
    done
  fi
  [[ ! -e /etc/resolv.conf ]] || mount --bind "$lab/resolv.conf" /etc/resolv.conf
  ip link add switch type bridge
  ip address add 10.88.0.100/24 dev switch
  ip link set switch up
  # As a router with nowhere to go, it refuses outbound packets at once instead of dropping them.
  echo 1 >/proc/sys/net/ipv4/ip_forward
  daemon=slurmctld
else
  ip address add "10.88.0.${host#n}/24" dev eth0
  ip link set eth0 up
  ip route add default via 10.88.0.100
  daemon=slurmd
fi
ip link set lo up
mount --bind "$lab/scratch/$host" /run/scratch
[[ $# == 3 ]] || mount --bind "$4" "$5"
"$daemon" -D </dev/null >>"$lab/logs/$host.log" 2>&1 &
echo up

# The host lives as long as its owner holds this pipe, and meanwhile bash reaps its orphans.
read -r _ || true
