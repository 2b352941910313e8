#!/usr/bin/env bash
# The first process of one host in the Slurm lab, inside namespaces that slurm.py has made for it.
# Usage: slurm_host.sh LAB_FOLDER HOST
set -euo pipefail
lab=$1 host=$2

hostname "$host"
if [[ $host == login ]]; then
  mount -t tmpfs lab /run
  mkdir /run/scratch
  mount --bind "$lab/hosts" /etc/hosts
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
"$daemon" -D </dev/null >>"$lab/logs/$host.log" 2>&1 &
echo up

# The host lives as long as its owner holds this pipe, and meanwhile bash reaps its orphans.
read -r _ || true
