"""A Ray cluster that lasts for one job. Its head runs the job, and regang then stops the rest.

Ray's processes admit each other with one token:

    kubectl create secret generic ray-auth --from-literal=token=$(openssl rand -hex 32)
"""

from hera.workflows import Env, Resources, SecretEnv, Workflow

from regang.hera import Gang, Role, retry_on_infrastructure

JOB = """\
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
"""
HEAD = 'ray start --head --port=$MASTER_PORT --num-cpus=0 --num-gpus=0 && exec python -c "$JOB"'
# A worker gives up if the head takes long to pull its image, so it waits for the head's port.
WORKER = """\
until (: </dev/tcp/$MASTER_ADDR/$MASTER_PORT) 2>/dev/null; do sleep 1; done
exec ray start --block --address=$MASTER_ADDR:$MASTER_PORT --num-gpus=$PET_NPROC_PER_NODE
"""

token = SecretEnv(name="RAY_AUTH_TOKEN", secret_name="ray-auth", secret_key="token")

with Workflow(generate_name="ray-", entrypoint="job") as workflow:
    Gang(
        name="job",
        image="rayproject/ray:2.61.0-gpu",
        command=["bash", "-c"],
        shm="16Gi",
        roles=[
            # The first role's first member is rank 0, which MASTER_ADDR names.
            Role(name="head", args=[HEAD], env=[token, Env(name="JOB", value=JOB)]),
            Role(
                name="worker", replicas=2, args=[WORKER], env=[token], resources=Resources(gpus=8)
            ),
        ],
        succeed_when="head",
        active_deadline_seconds=3600,
        retry_strategy=retry_on_infrastructure(limit=5),
    )

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
