"""A GPU step that is retried when a node fails it, and not when it fails by itself."""

from hera.workflows import Container, Resources, Workflow

from regang.hera import retry_on_infrastructure

with Workflow(generate_name="retry-on-error-", entrypoint="check") as workflow:
    Container(
        name="check",
        image="nvidia/cuda:12.8.1-base-ubuntu24.04",
        command=["nvidia-smi"],
        resources=Resources(gpus=1),
        retry_strategy=retry_on_infrastructure(limit=10),
    )

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
