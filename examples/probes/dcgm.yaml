# Probes NVIDIA nodes with DCGM's level 2 diagnostic, which takes a few minutes.
# It runs as an ordinary user. Parts of the diagnostic need root: see docs/node-health.md.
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
            - name: dcgm
              # Choose the version that suits your driver.
              image: nvcr.io/nvidia/cloud-native/dcgm:4.2.3-1-ubuntu22.04
              workingDir: /tmp
              command:
                - sh
                - -c
                - |
                  # Exit code 126 says that the test could not run, which is no result.
                  nv-hostengine --pid /tmp/engine.pid --log-filename /tmp/engine.log \
                    --home-dir /tmp || exit 126
                  dcgmi diag --run 2
