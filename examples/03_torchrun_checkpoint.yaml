apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: torchrun-
spec:
  entrypoint: main
  templates:
  - name: main
    steps:
    - - name: train
        template: train
        arguments:
          parameters:
          - name: lr
            value: '0.01'
  - name: train
    dag:
      tasks:
      - name: rank-0
        template: train-rank-0
        arguments:
          parameters:
          - name: lr
            value: '{{inputs.parameters.lr}}'
          - name: steps
            value: '{{inputs.parameters.steps}}'
      - name: rank
        template: train-rank
        when: '{{item}} > 0'
        arguments:
          parameters:
          - name: lr
            value: '{{inputs.parameters.lr}}'
          - name: steps
            value: '{{inputs.parameters.steps}}'
        withSequence:
          count: '{{workflow.parameters.nodes}}'
    inputs:
      parameters:
      - name: lr
      - name: steps
        default: '1000'
    outputs:
      parameters:
      - name: loss
        valueFrom:
          parameter: '{{tasks.rank-0.outputs.parameters.loss}}'
    retryStrategy:
      limit: 5
      retryPolicy: OnError
  - name: train-rank-0
    schedulerName: regang
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 16Gi
    inputs:
      parameters:
      - name: lr
      - name: steps
    metadata:
      annotations:
        regang.io/rank: '0'
      labels:
        regang.io/gang: train
        regang.io/gang-size: '{{workflow.parameters.nodes}}'
    outputs:
      parameters:
      - name: loss
        valueFrom:
          path: /work/loss
    retryStrategy:
      limit: 0
    script:
      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      source: |-
        import os
        import sys
        sys.path.append(os.getcwd())
        import json
        try: lr = json.loads(r'''{{inputs.parameters.lr}}''')
        except: lr = r'''{{inputs.parameters.lr}}'''
        try: steps = json.loads(r'''{{inputs.parameters.steps}}''')
        except: steps = r'''{{inputs.parameters.steps}}'''

        import os
        from pathlib import Path
        import torch
        import torch.distributed as dist
        on_gpu = torch.cuda.is_available()
        device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else 'cpu')
        if on_gpu:
            torch.cuda.set_device(device)
        dist.init_process_group('nccl' if on_gpu else 'gloo')
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        checkpoint, done, loss = (Path('checkpoint.pt'), 0, None)
        if checkpoint.exists():
            weights, done, loss = torch.load(checkpoint, map_location=device)
            model.load_state_dict(weights)
        print(f"attempt {os.environ['REGANG_ATTEMPT']}: rank {dist.get_rank()} starts at step {done}")
        for step in range(done + 1, steps + 1):
            batch = torch.randn(64, 16, device=device)
            loss = torch.nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 100 == 0 and dist.get_rank() == 0:
                torch.save((model.state_dict(), step, loss.detach()), 'checkpoint.new')
                Path('checkpoint.new').replace(checkpoint)
        if dist.get_rank() == 0:
            Path('loss').write_text(f'{loss.item():.6f}')
        dist.destroy_process_group()
      workingDir: /work
      command:
      - torchrun
      volumeMounts:
      - name: work
        mountPath: /work
      - name: shm
        mountPath: /dev/shm
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
  - name: train-rank
    schedulerName: regang
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 16Gi
    inputs:
      parameters:
      - name: lr
      - name: steps
    metadata:
      labels:
        regang.io/gang: train
        regang.io/gang-size: '{{workflow.parameters.nodes}}'
    retryStrategy:
      limit: 0
    script:
      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      source: |-
        import os
        import sys
        sys.path.append(os.getcwd())
        import json
        try: lr = json.loads(r'''{{inputs.parameters.lr}}''')
        except: lr = r'''{{inputs.parameters.lr}}'''
        try: steps = json.loads(r'''{{inputs.parameters.steps}}''')
        except: steps = r'''{{inputs.parameters.steps}}'''

        import os
        from pathlib import Path
        import torch
        import torch.distributed as dist
        on_gpu = torch.cuda.is_available()
        device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else 'cpu')
        if on_gpu:
            torch.cuda.set_device(device)
        dist.init_process_group('nccl' if on_gpu else 'gloo')
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=lr)
        checkpoint, done, loss = (Path('checkpoint.pt'), 0, None)
        if checkpoint.exists():
            weights, done, loss = torch.load(checkpoint, map_location=device)
            model.load_state_dict(weights)
        print(f"attempt {os.environ['REGANG_ATTEMPT']}: rank {dist.get_rank()} starts at step {done}")
        for step in range(done + 1, steps + 1):
            batch = torch.randn(64, 16, device=device)
            loss = torch.nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 100 == 0 and dist.get_rank() == 0:
                torch.save((model.state_dict(), step, loss.detach()), 'checkpoint.new')
                Path('checkpoint.new').replace(checkpoint)
        if dist.get_rank() == 0:
            Path('loss').write_text(f'{loss.item():.6f}')
        dist.destroy_process_group()
      workingDir: /work
      command:
      - torchrun
      volumeMounts:
      - name: work
        mountPath: /work
      - name: shm
        mountPath: /dev/shm
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
  volumeClaimTemplates:
  - metadata:
      name: work
    spec:
      accessModes:
      - ReadWriteMany
      resources:
        requests:
          storage: 10Gi
  arguments:
    parameters:
    - name: nodes
      value: '4'
