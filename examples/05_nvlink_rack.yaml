apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: nvlink-rack-
spec:
  entrypoint: main
  templates:
  - name: main
    steps:
    - - name: all-reduce
        template: all-reduce
  - name: all-reduce
    dag:
      tasks:
      - name: rank-0
        template: all-reduce-rank-0
      - name: rank
        template: all-reduce-rank
        when: '{{item}} > 0'
        withSequence:
          count: '4'
    retryStrategy:
      limit: 5
      retryPolicy: OnError
  - name: all-reduce-rank-0
    podSpecPatch: '{"resourceClaims": [{"name": "rack-channel", "resourceClaimTemplateName":
      "rack-channel"}]}'
    schedulerName: regang
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 64Gi
    metadata:
      annotations:
        regang.io/rank: '0'
        regang.io/topology-required: nvidia.com/gpu.clique
      labels:
        regang.io/gang: all-reduce
        regang.io/gang-size: '4'
    retryStrategy:
      limit: 0
    script:
      image: nvcr.io/nvidia/pytorch:25.06-py3
      source: |-
        import os
        import sys
        sys.path.append(os.getcwd())
        import os
        import torch
        import torch.distributed as dist
        torch.cuda.set_device(int(os.environ['LOCAL_RANK']))
        dist.init_process_group('nccl')
        total = torch.ones(2 ** 28, device='cuda')
        dist.all_reduce(total)
        print(f'{total[0].item():.0f} GPUs took part')
        dist.destroy_process_group()
      command:
      - torchrun
      volumeMounts:
      - name: shm
        mountPath: /dev/shm
      resources:
        claims:
        - name: rack-channel
        limits:
          nvidia.com/gpu: '4'
        requests:
          nvidia.com/gpu: '4'
  - name: all-reduce-rank
    podSpecPatch: '{"resourceClaims": [{"name": "rack-channel", "resourceClaimTemplateName":
      "rack-channel"}]}'
    schedulerName: regang
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 64Gi
    metadata:
      annotations:
        regang.io/topology-required: nvidia.com/gpu.clique
      labels:
        regang.io/gang: all-reduce
        regang.io/gang-size: '4'
    retryStrategy:
      limit: 0
    script:
      image: nvcr.io/nvidia/pytorch:25.06-py3
      source: |-
        import os
        import sys
        sys.path.append(os.getcwd())
        import os
        import torch
        import torch.distributed as dist
        torch.cuda.set_device(int(os.environ['LOCAL_RANK']))
        dist.init_process_group('nccl')
        total = torch.ones(2 ** 28, device='cuda')
        dist.all_reduce(total)
        print(f'{total[0].item():.0f} GPUs took part')
        dist.destroy_process_group()
      command:
      - torchrun
      volumeMounts:
      - name: shm
        mountPath: /dev/shm
      resources:
        claims:
        - name: rack-channel
        limits:
          nvidia.com/gpu: '4'
        requests:
          nvidia.com/gpu: '4'
