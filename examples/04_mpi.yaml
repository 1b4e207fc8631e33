apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: mpi-
spec:
  entrypoint: pi
  templates:
  - name: pi
    volumes:
    - name: ssh
      secret:
        secretName: mpi-ssh
        items:
        - key: id_ecdsa
          path: id_rsa
        - key: authorized_keys
          path: authorized_keys
    plugin:
      gang:
        activeDeadlineSeconds: 3600
        id: '{{node.name}}/{{retries}}'
        succeedWhen: launcher
        roles:
        - name: launcher
          replicas: 1
          template:
            spec:
              containers:
              - name: main
                image: mpioperator/mpi-pi:openmpi
                command:
                - sh
                - -ec
                - |
                  while read -r host slots; do
                    until getent hosts $host; do sleep 1; done
                    ssh -n -o ConnectionAttempts=60 $host true
                  done <$REGANG_HOSTFILE
                  exec mpirun --hostfile $REGANG_HOSTFILE /home/mpiuser/pi
                volumeMounts:
                - name: ssh
                  mountPath: /home/mpiuser/.ssh
        - name: worker
          replicas: 2
          template:
            spec:
              containers:
              - name: main
                image: mpioperator/mpi-pi:openmpi
                command:
                - /usr/sbin/sshd
                - -De
                - -f
                - /home/mpiuser/.sshd_config
                volumeMounts:
                - name: ssh
                  mountPath: /home/mpiuser/.ssh
                resources:
                  requests:
                    cpu: '1'
                    memory: 1Gi
    retryStrategy:
      limit: 5
      retryPolicy: OnError
    securityContext:
      runAsUser: 1000
