"""Faults that show in a log, an executor's message or an Event, beside the user's look-alikes."""

import pytest

from regang.kube.log_tail import TAIL_BYTES
from regang.verdict import Evidence, classify
from tests.verdict import reports
from tests.verdict.scenes import END, creating, exited, scene

FRAMES = '  File "/app/train.py", line 80, in step\n    loss = model(batch)\n' * 50
WRAPPERS = {
    "peers": (FRAMES + reports.PEER) * 15,
    "torchrun": FRAMES + "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n",
    "ray": reports.ACTOR_DIED + "ray.train.base_trainer.TrainingFailedError: The run failed.\n",
    "jax": "jax.errors.JaxRuntimeError: INTERNAL: Failed to execute XLA Runtime executable\n",
    "lightning": "[rank: 1] Child process with PID 9 terminated with code 1. Forcefully terminating"
    "\nDeadlockDetectedException: DeadLock detected from rank: 0\n",
    "chained": "The above exception was the direct cause of the following exception:\n"
    f"{FRAMES}app.StageError: stage 2 failed\n",
    "clean-up": "Exception ignored in: <function Engine.__del__ at 0x7f>\n"
    "AttributeError: 'NoneType' object has no attribute 'close'\n",
}


def listed(table):
    return [
        pytest.param(rule, each, id=f"{rule}-{index}")
        for rule, every in table.items()
        for index, each in enumerate(every)
    ]


def after_printing(text, **parts):
    return classify(scene(exited(1), **parts), logs={"main": text})


def executor_exits(message=""):
    return scene(exited(0), others={"wait": exited(1, message)})


@pytest.mark.parametrize(("rule", "text"), listed(reports.OUTPUT))
def test_output(rule, text):
    verdict = after_printing(text)
    assert verdict.rule == rule
    assert verdict.evidence is not Evidence.PLATFORM


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_fault_is_found_behind_noise_and_wrappers(wrapper):
    for rule, texts in reports.OUTPUT.items():
        if rule not in ("exit-code", "network-error"):
            assert after_printing(f"{texts[0]}\n{WRAPPERS[wrapper]}").rule == rule


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_bug_after_any_fault_is_the_users_whatever_wraps_it(wrapper):
    bug = "(RayTrainWorker pid=7) [rank0]: KeyError: 'labels'"
    for texts in reports.OUTPUT.values():
        assert after_printing(f"{texts[0]}\n{bug}\n{WRAPPERS[wrapper]}").rule == "exit-code"


def test_a_dead_mount_needs_no_device():
    assert after_printing(reports.OUTPUT["mount-lost"][0], gpus=0).rule == "mount-lost"


def test_a_mount_whose_sidecar_ran_out_of_memory_is_not_the_nodes():
    pod = scene(exited(1, reports.OUTPUT["mount-lost"][0]))
    pod["spec"]["initContainers"].append({"name": "fuse", "restartPolicy": "Always"})
    killed = exited(137, reason="OOMKilled")
    pod["status"]["initContainerStatuses"].append({"name": "fuse", "state": killed})
    assert classify(pod).cause == "user"


@pytest.mark.parametrize(("rule", "message"), listed(reports.EXECUTOR))
def test_executor(rule, message):
    verdict = classify(executor_exits(message))
    assert (verdict.rule, verdict.node_at_fault) == (rule, False)


def test_only_the_last_error_in_the_executors_log_counts():
    busy = 'level=error msg="executor error: failed to put file: 503 Service Unavailable"\n'
    missing = 'level=error msg="executor error: open /tmp/out: no such file or directory"\n'
    stats = 'level=info msg="Alloc=9 Goroutines=7"\n'
    pod = executor_exits()
    assert classify(pod, logs={"wait": missing + busy + stats}).cause == "infrastructure"
    assert classify(pod, logs={"wait": busy + missing + stats}).cause == "user"


def test_the_programs_failure_outranks_the_stores():
    pod = scene(exited(1), others={"wait": exited(1, "503 Service Unavailable")})
    assert classify(pod).rule == "exit-code"


@pytest.mark.parametrize(("rule", "event"), listed(reports.EVENTS))
def test_event(rule, event):
    assert classify(creating(), events=[event]).rule == rule


@pytest.mark.parametrize(
    ("limit", "event", "rule"),
    [
        ("128m", reports.RUNC_DIED, "memory-limit-too-low"),
        ("1Gi", reports.RUNC_DIED, "sandbox-failed"),
        ("4Mi", (reports.SANDBOX, "failed to setup network: no IP addresses"), "sandbox-failed"),
    ],
)
def test_the_memory_limit_says_why_runc_died(limit, event, rule):
    pod = creating()
    pod["spec"]["containers"][0]["resources"] = {"limits": {"memory": limit}}
    assert classify(pod, events=[event]).rule == rule


def test_karpenters_deletion_excuses_no_earlier_failure():
    events = [("Disrupted", "Deleting the pod to accommodate the terminationTime of the node")]
    assert classify(scene(exited(1), deleted=END - 5), events=events).rule == "node-expired"
    assert classify(scene(exited(1, when=900), deleted=END), events=events).cause == "user"


@pytest.mark.parametrize("unit", ["/a", "A", "async event ", "Error: \n", "cuda ", "step 1\n"])
def test_a_full_tail_of_near_misses_gets_its_verdict(unit):
    """With a pattern that backtracks, this would not end."""
    assert after_printing(unit * (TAIL_BYTES // len(unit)) + "\n" + reports.ECC).node_at_fault
