"""Four pods as one step. They start together, and restart together if a node fails one."""

from hera.workflows import Resources, Workflow

from regang.hera import Gang, retry_on_infrastructure

with Workflow(generate_name="plugin-gang-", entrypoint="greet") as workflow:
    Gang(
        name="greet",
        replicas=4,
        image="nvidia/cuda:12.8.1-base-ubuntu24.04",
        # Rank 0's termination message becomes the step's result.
        command=["sh", "-c", "echo rank $REGANG_RANK of $REGANG_SIZE > /dev/termination-log"],
        resources=Resources(gpus=8),
        schedule_timeout="30m",
        retry_strategy=retry_on_infrastructure(limit=5),
    )

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
