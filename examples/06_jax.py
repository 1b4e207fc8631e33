"""Data-parallel training in JAX, with one process in each pod and one mesh over all devices."""

from hera.workflows import Resources, Steps, Workflow

from regang.hera import gang, retry_on_infrastructure


@gang(
    replicas="{{workflow.parameters.nodes}}",
    image="nvcr.io/nvidia/jax:25.10-py3",
    resources=Resources(gpus=8),
    shm="16Gi",
    retry_strategy=retry_on_infrastructure(limit=5),
)
def train(lr: float, steps: int = 1000):
    import os

    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    rank = int(os.environ["REGANG_RANK"])
    jax.distributed.initialize(
        coordinator_address=f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}",
        num_processes=int(os.environ["REGANG_SIZE"]),
        process_id=rank,
        # Or JAX would ask the Kubernetes API, and look for a Job.
        cluster_detection_method="deactivate",
    )
    by_rows = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))

    @jax.jit
    def step(weights, batch):
        def error(weights):
            return ((batch @ weights - batch.sum(axis=1)) ** 2).mean()

        loss, gradient = jax.value_and_grad(error)(weights)
        return weights - lr * gradient, loss

    weights, random = np.zeros(16, np.float32), np.random.default_rng(rank)
    for _ in range(steps):
        rows = random.standard_normal((64, 16), np.float32)
        weights, loss = step(weights, jax.make_array_from_process_local_data(by_rows, rows))
    print(f"loss {float(loss):.6f} on {jax.device_count()} devices")
    jax.distributed.shutdown()


with (
    Workflow(generate_name="jax-", entrypoint="main", arguments={"nodes": 2}) as workflow,
    Steps(name="main"),
):
    train(arguments={"lr": 0.01})

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
