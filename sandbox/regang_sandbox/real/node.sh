#!/bin/sh
# One boot of a real node. Its programs run in new namespaces of every kind, so the host's folders,
# network and sysctls stay as they are, and no container outlives this process.
set -eu

case $1 in
boot)
    shift
    for group in "$@"; do
        [ ! -d "$group" ] || find "$group" -depth -type d -delete
        mkdir "$group"
        # In version 1 a new group has no CPUs, and then weighs only as much as one busy process.
        if [ -e "$group/cpuset.mem_exclusive" ]; then
            cp "$group/../cpuset.cpus" "$group/../cpuset.mems" "$group"
        fi
        [ ! -e "$group/cpu.shares" ] || echo 4096 >"$group/cpu.shares"
        echo $$ >"$group/cgroup.procs"
    done
    exec unshare --cgroup sh "$0" isolate "$@"
    ;;
isolate)
    # In version 2 the containers' groups get controllers only from one that holds no process.
    if [ -e "$2/cgroup.controllers" ]; then
        mkdir "$2/init"
        echo $$ >"$2/init/cgroup.procs"
    fi
    exec 3</proc/self/ns/net
    exec unshare --ipc --net --uts --pid --mount-proc --kill-child sh "$0" run
    ;;
esac

hostname "$NAME"
nsenter --net=/proc/self/fd/3 sh -ec "
    ip link add $LINK type veth peer name eth0 address $MAC netns 1
    ip link set $LINK master $BRIDGE up"
exec 3<&-
ip link set lo up
ip address add "$ADDRESS/24" dev eth0
ip link set eth0 up
ip route add default via "$GATEWAY"

# Mounted anew, these show the node's own devices and control groups.
hierarchies=$(grep -E '^\S+ /sys/fs/cgroup' /proc/mounts)
umount --lazy /sys
mount -t sysfs sysfs /sys
echo "$hierarchies" | while read -r source target type options _; do
    mount --mkdir -t "$type" -o "rw${options#r?}" "$source" "$target"
done

mount --make-rshared /
mount --bind "$FOLDER/lib" /var/lib
mount --bind "$FOLDER/log" /var/log
mount -t tmpfs tmpfs /run

# The kubelet writes the first six unless they already read as it wants them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000 \
    "kernel/random/boot_id=$(cat /proc/sys/kernel/random/uuid)"; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

cd "$FOLDER"
containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
"$PROGRAMS/kube-proxy" --config kube-proxy.yaml &
"$PROGRAMS/kubelet" --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$ADDRESS" &
wait $!
