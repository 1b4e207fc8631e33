# Probes NVIDIA nodes with an NCCL all-reduce across their free GPUs, which also tests NVLink.
apiVersion: regang.io/v1alpha1
kind: ClusterRetryPolicy
metadata:
  name: default
spec:
  quarantine:
    probe:
      template:
        spec:
          # Other nodes get the default probe. The GPU Operator sets this label.
          nodeSelector:
            nvidia.com/gpu.present: "true"
          activeDeadlineSeconds: 900
          securityContext:
            runAsUser: 65534
          containers:
            - name: nccl
              # Choose the version that suits your driver.
              image: ghcr.io/coreweave/nccl-tests:12.8.1-devel-ubuntu22.04-nccl2.26.2-1-0708d2e
              command:
                - sh
                - -c
                - /opt/nccl-tests/build/all_reduce_perf -b 1M -e 1G -f 4 -g "$(nvidia-smi -L | wc -l)"
              volumeMounts:
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - name: shm
              emptyDir: {medium: Memory}
