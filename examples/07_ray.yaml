apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: ray-
spec:
  entrypoint: job
  templates:
  - name: job
    volumes:
    - name: shm
      emptyDir:
        medium: Memory
        sizeLimit: 16Gi
    plugin:
      gang:
        activeDeadlineSeconds: 3600
        id: '{{node.name}}/{{retries}}'
        succeedWhen: head
        roles:
        - name: head
          replicas: 1
          template:
            spec:
              containers:
              - name: main
                image: rayproject/ray:2.61.0-gpu
                args:
                - ray start --head --port=$MASTER_PORT --num-cpus=0 --num-gpus=0 &&
                  exec python -c "$JOB"
                command:
                - bash
                - -c
                env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef:
                      name: ray-auth
                      key: token
                - name: JOB
                  value: |
                    import os, pathlib, socket, time
                    import ray

                    ray.init(address="auto")
                    while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["REGANG_SIZE"]):
                        time.sleep(1)

                    @ray.remote(num_gpus=1, num_cpus=0)
                    class Worker:
                        def host(self):
                            return socket.gethostname()

                    workers = [Worker.remote() for _ in range(int(ray.cluster_resources()["GPU"]))]
                    hosts = set(ray.get([worker.host.remote() for worker in workers]))
                    pathlib.Path("/dev/termination-log").write_text(f"{len(workers)} GPUs in {len(hosts)} pods")
                volumeMounts:
                - name: shm
                  mountPath: /dev/shm
        - name: worker
          replicas: 2
          template:
            spec:
              containers:
              - name: main
                image: rayproject/ray:2.61.0-gpu
                args:
                - |
                  until (: </dev/tcp/$MASTER_ADDR/$MASTER_PORT) 2>/dev/null; do sleep 1; done
                  exec ray start --block --address=$MASTER_ADDR:$MASTER_PORT --num-gpus=$PET_NPROC_PER_NODE
                command:
                - bash
                - -c
                env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef:
                      name: ray-auth
                      key: token
                volumeMounts:
                - name: shm
                  mountPath: /dev/shm
                resources:
                  limits:
                    nvidia.com/gpu: '8'
                  requests:
                    nvidia.com/gpu: '8'
    retryStrategy:
      limit: 5
      retryPolicy: OnError
