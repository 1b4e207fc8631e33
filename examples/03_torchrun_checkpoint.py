"""Data-parallel training that resumes from its last checkpoint after the loss of a node.

The cluster's default StorageClass must offer ReadWriteMany volumes.
"""

from hera.workflows import AccessMode, Parameter, Resources, Steps, Volume, Workflow
from hera.workflows.models import ValueFrom

from regang.hera import gang, retry_on_infrastructure

work = Volume(
    name="work", mount_path="/work", size="10Gi", access_modes=[AccessMode.read_write_many]
)


@gang(
    replicas="{{workflow.parameters.nodes}}",
    launcher="torchrun",
    image="pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime",
    resources=Resources(gpus=8),
    volumes=[work],
    working_dir="/work",
    shm="16Gi",
    outputs=[Parameter(name="loss", value_from=ValueFrom(path="/work/loss"))],
    retry_strategy=retry_on_infrastructure(limit=5),
)
def train(lr: float, steps: int = 1000):
    import os
    from pathlib import Path

    import torch
    import torch.distributed as dist

    on_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)

    checkpoint, done, loss = Path("checkpoint.pt"), 0, None
    if checkpoint.exists():
        weights, done, loss = torch.load(checkpoint, map_location=device)
        model.load_state_dict(weights)
    print(f"attempt {os.environ['REGANG_ATTEMPT']}: rank {dist.get_rank()} starts at step {done}")

    for step in range(done + 1, steps + 1):
        batch = torch.randn(64, 16, device=device)
        loss = torch.nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0 and dist.get_rank() == 0:
            # A rename is atomic, so a node that dies here leaves the last checkpoint whole.
            torch.save((model.state_dict(), step, loss.detach()), "checkpoint.new")
            Path("checkpoint.new").replace(checkpoint)

    if dist.get_rank() == 0:
        Path("loss").write_text(f"{loss.item():.6f}")
    dist.destroy_process_group()


with (
    Workflow(generate_name="torchrun-", entrypoint="main", arguments={"nodes": 4}) as workflow,
    Steps(name="main"),
):
    train(arguments={"lr": 0.01})

if __name__ == "__main__":
    print(workflow.to_yaml(), end="")
