apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: plugin-gang-
spec:
  entrypoint: greet
  templates:
  - name: greet
    plugin:
      gang:
        id: '{{node.name}}/{{retries}}'
        replicas: 4
        scheduleTimeout: 30m
        template:
          spec:
            containers:
            - name: main
              image: nvidia/cuda:12.8.1-base-ubuntu24.04
              command:
              - sh
              - -c
              - echo rank $REGANG_RANK of $REGANG_SIZE > /dev/termination-log
              resources:
                limits:
                  nvidia.com/gpu: '8'
                requests:
                  nvidia.com/gpu: '8'
    retryStrategy:
      limit: 5
      retryPolicy: OnError
