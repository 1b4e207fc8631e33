apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: retry-on-error-
spec:
  entrypoint: check
  templates:
  - name: check
    container:
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command:
      - nvidia-smi
      resources:
        limits:
          nvidia.com/gpu: '1'
        requests:
          nvidia.com/gpu: '1'
    retryStrategy:
      limit: 10
      retryPolicy: OnError
