"""An MPI launcher, and workers that run sshd until it is done.

The members log in to each other with one key pair:

    ssh-keygen -t ecdsa -N "" -f id_ecdsa
    kubectl create secret generic mpi-ssh --from-file=id_ecdsa \\
        --from-file=authorized_keys=id_ecdsa.pub
"""

from hera.workflows import Resources, SecretVolume, Workflow
from hera.workflows.models import KeyToPath, PodSecurityContext

from regang.hera import Gang, Role, retry_on_infrastructure

keys = SecretVolume(
    name="ssh",
    secret_name="mpi-ssh",
    mount_path="/home/mpiuser/.ssh",
    # The image's sshd reads its host key from id_rsa, whatever the key's type.
    items=[
        KeyToPath(key="id_ecdsa", path="id_rsa"),
        KeyToPath(key="authorized_keys", path="authorized_keys"),
    ],
)

# A worker has no DNS name while it pulls its image, and mpirun would give up at once.
LAUNCH = """\
while read -r host slots; do
  until getent hosts $host; do sleep 1; done
  ssh -n -o ConnectionAttempts=60 $host true
done <$REGANG_HOSTFILE
exec mpirun --hostfile $REGANG_HOSTFILE /home/mpiuser/pi
"""

with Workflow(generate_name="mpi-", entrypoint="pi") as workflow:
    Gang(
        name="pi",
        image="mpioperator/mpi-pi:openmpi",
        volumes=[keys],
        pod_security_context=PodSecurityContext(run_as_user=1000),
        roles=[
            Role(name="launcher", command=["sh", "-ec", LAUNCH]),
            Role(
                name="worker",
                replicas=2,
                command=["/usr/sbin/sshd", "-De", "-f", "/home/mpiuser/.sshd_config"],
                resources=Resources(cpu_request=1, memory_request="1Gi"),
            ),
        ],
        succeed_when="launcher",
        active_deadline_seconds=3600,
        retry_strategy=retry_on_infrastructure(limit=5),
    )

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
