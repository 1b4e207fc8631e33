apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: jax-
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
    retryStrategy:
      limit: 0
    script:
      image: nvcr.io/nvidia/jax:25.10-py3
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
        import jax
        import numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        rank = int(os.environ['REGANG_RANK'])
        jax.distributed.initialize(coordinator_address=f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}", num_processes=int(os.environ['REGANG_SIZE']), process_id=rank, cluster_detection_method='deactivate')
        by_rows = NamedSharding(Mesh(jax.devices(), 'data'), PartitionSpec('data'))

        @jax.jit
        def step(weights, batch):

            def error(weights):
                return ((batch @ weights - batch.sum(axis=1)) ** 2).mean()
            loss, gradient = jax.value_and_grad(error)(weights)
            return (weights - lr * gradient, loss)
        weights, random = (np.zeros(16, np.float32), np.random.default_rng(rank))
        for _ in range(steps):
            rows = random.standard_normal((64, 16), np.float32)
            weights, loss = step(weights, jax.make_array_from_process_local_data(by_rows, rows))
        print(f'loss {float(loss):.6f} on {jax.device_count()} devices')
        jax.distributed.shutdown()
      command:
      - python
      volumeMounts:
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
      image: nvcr.io/nvidia/jax:25.10-py3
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
        import jax
        import numpy as np
        from jax.sharding import Mesh, NamedSharding, PartitionSpec
        rank = int(os.environ['REGANG_RANK'])
        jax.distributed.initialize(coordinator_address=f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}", num_processes=int(os.environ['REGANG_SIZE']), process_id=rank, cluster_detection_method='deactivate')
        by_rows = NamedSharding(Mesh(jax.devices(), 'data'), PartitionSpec('data'))

        @jax.jit
        def step(weights, batch):

            def error(weights):
                return ((batch @ weights - batch.sum(axis=1)) ** 2).mean()
            loss, gradient = jax.value_and_grad(error)(weights)
            return (weights - lr * gradient, loss)
        weights, random = (np.zeros(16, np.float32), np.random.default_rng(rank))
        for _ in range(steps):
            rows = random.standard_normal((64, 16), np.float32)
            weights, loss = step(weights, jax.make_array_from_process_local_data(by_rows, rows))
        print(f'loss {float(loss):.6f} on {jax.device_count()} devices')
        jax.distributed.shutdown()
      command:
      - python
      volumeMounts:
      - name: shm
        mountPath: /dev/shm
      resources:
        limits:
          nvidia.com/gpu: '8'
        requests:
          nvidia.com/gpu: '8'
  arguments:
    parameters:
    - name: nodes
      value: '2'
