"""A small distributed program with checkpoints, and a gang of each form that runs it."""

import hashlib
import inspect

from hera.workflows import ExistingVolume, Parameter, Resources, Steps, Workflow
from hera.workflows import models as m

from regang.hera import Gang, gang, retry_on_infrastructure
from regang_sandbox.real import images

MEMBERS = 2
STEPS = 40
HALFWAY = 20


def train(run: str, steps: int, halfway: int, notices: bool):
    """Hashes a state around a ring of sockets. Attempt 0 idles halfway, until there is a file `go`.

    Like NCCL, it waits for a silent peer for ever, unless it `notices` one and crashes.
    """
    import hashlib
    import os
    import socket
    import time
    from pathlib import Path

    rank, size, attempt = (int(os.environ[f"REGANG_{n}"]) for n in ("RANK", "SIZE", "ATTEMPT"))
    port = int(os.environ["PET_MASTER_PORT"])
    peer = os.environ["PET_MASTER_ADDR"].replace("rank-0", f"rank-{(rank + 1) % size}", 1)
    server, ahead = socket.create_server(("", port)), None
    while not ahead:
        try:
            ahead = socket.create_connection((peer, port))
        except OSError as error:
            print(f"waiting for {peer}: {error}", flush=True)
            time.sleep(0.5)
    behind, _ = server.accept()
    if notices:
        behind.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
            behind.setsockopt(socket.IPPROTO_TCP, option, 3)

    def around(state):
        """Passes rank 0's state through every member. Only rank 0 gets the result."""
        if rank > 0:
            state = behind.recv(32, socket.MSG_WAITALL)
        ahead.sendall(hashlib.sha256(state + bytes([rank])).digest())
        return state if rank > 0 else behind.recv(32, socket.MSG_WAITALL)

    checkpoint = Path(f"/work/{run}")
    saved = checkpoint.read_bytes() if checkpoint.exists() else bytes(33)
    done, state = saved[0], saved[1:]
    print(f"attempt {attempt} starts at step {done}", flush=True)
    for step in range(done + 1, steps + 1):
        state = around(state)
        if rank == 0:
            checkpoint.with_suffix(".new").write_bytes(bytes([step]) + state)
            checkpoint.with_suffix(".new").replace(checkpoint)
        # Each round waits for the member behind, so that a silent one is missed.
        while step == halfway and attempt == 0:
            go = bytes([Path("/work/go").exists()]) if rank == 0 else behind.recv(1)
            ahead.sendall(go)
            if (go if rank > 0 else behind.recv(1)) == b"\1":
                break
            time.sleep(0.5)
    Path("/dev/termination-log").write_text(state.hex())
    Path("/tmp/answer").write_text(state.hex())


def answer():
    """What `train` must come to."""
    state = bytes(32)
    for rank in [*range(MEMBERS)] * STEPS:
        state = hashlib.sha256(state + bytes([rank])).digest()
    return state.hex()


def workflow(name, form, notices=False):
    """A workflow whose members pass Pod Security "restricted", each on a node of its own."""
    apart = m.PodAffinityTerm(
        topology_key="kubernetes.io/hostname",
        label_selector=m.LabelSelector(match_labels={"run": name}),
    )
    member = {
        "replicas": MEMBERS,
        "image": images.PYTHON,
        "labels": {"run": name},
        "resources": Resources(gpus=1),
        "volumes": [ExistingVolume(name="work", claim_name="work", mount_path="/work")],
        "security_context": m.SecurityContext(
            allow_privilege_escalation=False, capabilities=m.Capabilities(drop=["ALL"])
        ),
        "affinity": m.Affinity(
            pod_anti_affinity=m.PodAntiAffinity(
                required_during_scheduling_ignored_during_execution=[apart]
            )
        ),
        "tolerations": [
            m.Toleration(
                key="node.kubernetes.io/unreachable",
                operator="Exists",
                effect="NoExecute",
                toleration_seconds=1,
            )
        ],
        "retry_strategy": retry_on_infrastructure(limit=1),
    }
    arguments = {"run": name, "steps": STEPS, "halfway": HALFWAY, "notices": notices}
    confined = m.PodSecurityContext(
        run_as_non_root=True,
        run_as_user=8737,
        seccomp_profile=m.SeccompProfile(type="RuntimeDefault"),
    )
    patch = "terminationGracePeriodSeconds: 1"
    with Workflow(
        name=name, entrypoint="main", security_context=confined, pod_spec_patch=patch
    ) as built:
        if form == "steps":
            result = Parameter(name="answer", value_from=m.ValueFrom(path="/tmp/answer"))
            step = gang(outputs=[result], **member)(train)
            with Steps(name="main"):
                step(arguments=arguments)
        else:
            source = f"{inspect.getsource(train)}\ntrain(**{arguments!r})"
            Gang(name="main", command=["python", "-c", source], **member)
    return built.to_dict()


def answer_of(finished):
    """The output of the workflow's one successful gang."""
    nodes = [node for node in finished["status"]["nodes"].values() if node["phase"] == "Succeeded"]
    outputs = [node.get("outputs", {}) for node in nodes]
    results = {each["result"] for each in outputs if "result" in each}
    (found,) = results | {p["value"] for each in outputs for p in each.get("parameters", ())}
    return found
