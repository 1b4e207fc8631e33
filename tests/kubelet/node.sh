#!/bin/sh
# Runs containerd and a kubelet as the first process of new mount and PID namespaces, so that the
# host's folders and sysctls stay as they are and no container outlives the test.
set -eu
folder=$1 kubelet=$2
shift 2

mount --make-rshared /
mount --bind "$folder/lib" /var/lib
mount --bind "$folder/log" /var/log
mount -t tmpfs tmpfs /run

# The kubelet writes these sysctls unless they already read as it wants them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p "$folder")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

containerd --config "$folder/containerd.toml" &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr --namespace k8s.io images import "$folder/image.tar"
"$kubelet" --config "$folder/kubelet.yaml" "$@" &
wait $!
