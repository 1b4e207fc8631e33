"""Training across one NVLink rack, such as a GB200 NVL72. Apply dra/compute-domain.yaml first."""

from hera.workflows import Resources, Steps, Workflow

from regang.hera import gang, retry_on_infrastructure


@gang(
    replicas=4,
    launcher="torchrun",
    image="nvcr.io/nvidia/pytorch:25.06-py3",
    # The GPUs come from the device plugin. The claim lets them reach each other's memory.
    resources=Resources(gpus=4),
    claims="rack-channel",
    # A ComputeDomain does not keep its pods in one rack. This does, in every attempt.
    topology={"required": "nvidia.com/gpu.clique"},
    shm="64Gi",
    retry_strategy=retry_on_infrastructure(limit=5),
)
def all_reduce():
    import os

    import torch
    import torch.distributed as dist

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    total = torch.ones(2**28, device="cuda")
    dist.all_reduce(total)
    print(f"{total[0].item():.0f} GPUs took part")
    dist.destroy_process_group()


with Workflow(generate_name="nvlink-rack-", entrypoint="main") as workflow, Steps(name="main"):
    all_reduce()

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
