"""Every argument reaches the Workflow, or is refused with its name."""

import dataclasses
import re

import pytest
from hera.workflows import (
    Artifact,
    EmptyDirVolume,
    Resources,
    Script,
    UserContainer,
    Workflow,
    models,
)

from regang.hera import Gang, Role, gang, retry_on_infrastructure

pytestmark = pytest.mark.filterwarnings("error")

TAG = "{{workflow.parameters.x}}"
PROBE = models.Probe(exec=models.ExecAction(command=["ok"]))
SIDECAR = UserContainer(name="side", image="proxy")
CACHE = {"name": "cache", "key": "k"}
# For each of Hera's arguments, a value that is not its default.
SAMPLES = {
    "active_deadline_seconds": 60,
    "add_cwd_to_sys_path": False,
    "affinity": models.Affinity(node_affinity=models.NodeAffinity()),
    "annotations": {"a": "b"},
    "archive_location": models.ArtifactLocation(archive_logs=True),
    "args": ["--fast"],
    "automount_service_account_token": False,
    "command": ["run"],
    "constructor": "runner",
    "container_name": "trainer",
    "daemon": True,
    "env": {"A": "1"},
    "env_from": [models.EnvFromSource(prefix="A_")],
    "executor": models.ExecutorConfig(service_account_name="executor"),
    "fail_fast": False,
    "host_aliases": [models.HostAlias(ip="192.0.2.1")],
    "image": "other",
    "image_pull_policy": "Always",
    "init_containers": [SIDECAR],
    "inputs": [models.Parameter(name="epochs")],
    "labels": {"a": "b"},
    "lifecycle": models.Lifecycle(pre_stop=models.LifecycleHandler()),
    "liveness_probe": PROBE,
    "memoize": models.Memoize(key="k", max_age="1h", cache={"config_map": CACHE}),
    "metrics": [models.Prometheus(name="runs", help="Runs.")],
    "name": "other",
    "node_selector": {"a": "b"},
    "outputs": [Artifact(name="model", path="/out")],
    "parallelism": 2,
    "plugin": models.Plugin(),
    "pod_security_context": models.PodSecurityContext(run_as_user=1),
    "pod_spec_patch": "runtimeClassName: nvidia",
    "ports": [models.ContainerPort(container_port=80)],
    "priority_class_name": "high",
    "readiness_probe": PROBE,
    "resize_policy": [models.ContainerResizePolicy(resource_name="cpu", restart_policy="Always")],
    "resources": Resources(gpus=1),
    "restart_policy": "Always",
    "retry_strategy": retry_on_infrastructure(),
    "scheduler_name": "default-scheduler",
    "security_context": models.SecurityContext(run_as_user=1),
    "service_account_name": "trainer",
    "sidecars": [SIDECAR],
    "source": "print()",
    "startup_probe": PROBE,
    "stdin": True,
    "stdin_once": True,
    "synchronization": models.Synchronization(mutexes=[models.Mutex(name="m")]),
    "termination_message_path": "/end",
    "termination_message_policy": "FallbackToLogsOnError",
    "timeout": "10m",
    "tolerations": [models.Toleration(key="gpu")],
    "tty": True,
    "volume_devices": [models.VolumeDevice(name="disk", device_path="/dev/disk")],
    "volume_mounts": [models.VolumeMount(name="data", mount_path="/data")],
    "volumes": [EmptyDirVolume(name="scratch", mount_path="/scratch")],
    "working_dir": "/src",
}
IN_NEITHER = {"container_name", "daemon", "fail_fast", "plugin", "restart_policy", "scheduler_name"}


def job(rate: float):
    print(rate)


def decorated(**arguments):
    with Workflow(name="w") as workflow:
        gang(**{"replicas": 2} | arguments)(job)()
    return workflow.to_dict()["spec"]["templates"]


def plugin_step(**arguments):
    with Workflow(name="w") as workflow:
        Gang(**{"name": "job", "replicas": 2} | arguments)
    return workflow.to_dict()["spec"]["templates"]


both_forms = pytest.mark.parametrize("form", [decorated, plugin_step])
REFUSED = {
    decorated: IN_NEITHER | {"source"},
    plugin_step: IN_NEITHER | {"archive_location", "executor", "outputs", "parallelism"},
}


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (form, field.name)
        for form, kind in ((decorated, Script), (plugin_step, Gang.__base__))
        for field in dataclasses.fields(kind)
    ],
)
def test_each_of_heras_arguments_has_an_effect_or_is_refused(form, name):
    if name in REFUSED[form]:
        with pytest.raises((ValueError, TypeError), match=f"(: {name}:|argument {name};)"):
            form(**{name: SAMPLES[name]})
    else:
        assert form(**{name: SAMPLES[name]}) != form()


@both_forms
@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(({"replicas": n}, "replicas") for n in (0, -1, 4097, "four", True, "{{oops")),
        *(
            ({"topology": topology}, 'topology: write either {"required": label}')
            for topology in (
                {"require": "rack"},
                {"require": TAG},
                {"required": "a rack"},
                {"required": "rack=1"},
                {"required": ""},
                {"required": "zone", "preferred": "rack"},
                {},
                "rack",
            )
        ),
        *(({"shm": size}, "shm: .* is not a quantity") for size in ("64GB", "", TAG, True)),
        *(({"shm": size}, "shm: .* less than 1Mi") for size in ("64m", 64, "-1Gi")),
        ({"shm": "1Gi", "volumes": EmptyDirVolume(name="a", mount_path="/dev/shm")}, "shm: anot"),
        ({"shm": "1Gi", "volumes": EmptyDirVolume(name="shm", mount_path="/a")}, "shm: another"),
        *(({"schedule_timeout": t}, "schedule_timeout") for t in (0, -5, "1d", True)),
        *(({"unclear_retries": n}, "unclear_retries") for n in (-1, 101, "once", True)),
        *(({"stall_timeout": t}, "stall_timeout") for t in (0, "1d", True)),
        ({"stall_timeout": 5, "stall_initial_delay": "soon"}, "stall_initial_delay"),
        *(({"stall_timeout": 5, "progress_pattern": p}, "progress_pattern") for p in ("(", "", 1)),
        ({"progress_pattern": "step"}, "progress_pattern: has no effect without stall_timeout"),
        ({"stall_initial_delay": 5}, "stall_initial_delay: has no effect without stall_timeout"),
        *(({"active_deadline_seconds": t}, "active_deadline_seconds") for t in (0, "1d")),
        *(({"timeout": t}, "timeout: write a duration") for t in ("600", 600, "1d")),
        ({"resources": Resources(gpus="eight")}, "resources: 'eight' is not a quantity"),
        (
            {"volumes": EmptyDirVolume(name="a", mount_path="/a", size_limit="1GB")},
            "volumes: '1GB' is not a quantity",
        ),
        ({"sidecars": [{"name": "side"}]}, "sidecars: give a list"),
        ({"sidecars": models.UserContainer(name="side")}, "sidecars: give a list"),
        ({"init_containers": [UserContainer(name="a", restart_policy="Always")]}, "init_cont"),
        (
            {"annotations": {"regang.io/topology-require": "rack"}},
            "did you mean the annotation regang.io/topology-required",
        ),
        ({"labels": {"regang.io/gangsize": "2"}}, "did you mean the label regang.io/gang-size"),
        ({"labels": {"regang.io/gang": "mine"}}, "regang.io/gang .*remove it"),
        ({"annotations": {"regang.io/rank": "1"}}, "regang.io/rank .*remove it"),
        ({"annotations": {"regang.io/schedule-timeout": "soon"}}, "regang.io/schedule-timeout"),
    ],
)
def test_a_wrong_value_is_refused(form, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        form(**arguments)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"parallelism": 1}, "parallelism: all 2 members run at once"),
        ({"min_member": 1}, "min_member: .*use regang.hera.Gang"),
        ({"topolgy": {}}, "did you mean topology"),
        ({"scheduler_name": "volcano", "schedule_timeout": 60}, "scheduler_name: only regang's"),
        ({"resources": Resources(gpus=TAG)}, "resources: .* set it in pod_spec_patch"),
    ],
)
def test_what_only_a_gang_of_steps_refuses(arguments, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        decorated(**arguments)


@pytest.mark.parametrize(
    ("roles", "arguments", "complaint"),
    [
        ([Role(name="Worker")], {}, r"roles\[0\].name"),
        ([Role(name="a", replicas=0)], {}, r"roles\[0\].replicas"),
        ([Role(name="a"), Role(name="a")], {}, "roles: give each role a name of its own"),
        ([Role(name="a", command="python train.py")], {}, "role a: command"),
        ([Role(name="a", resources={"gpus": 8})], {}, "role a: resources"),
        ([Role(name="a", resources=Resources(gpus="all"))], {}, "role a: resources"),
        ([Role(name="a", node_selector={"gpus": 8})], {}, "role a: node_selector"),
        ([{"name": "a"}], {}, "roles: give a list of Role"),
        ([Role(name="a")], {"min_member": 2}, "min_member: lower it"),
        ([Role(name="a")], {"pod_spec_patch": "hostname: a"}, "pod_spec_patch: hostname"),
    ],
)
def test_what_only_a_plugin_step_refuses(roles, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        Gang(name="job", roles=roles, **arguments)


@both_forms
@pytest.mark.parametrize("timeout", [617, TAG])
def test_the_settings_for_stalls_reach_the_workflow(form, timeout):
    built = str(form(stall_timeout=timeout, stall_initial_delay=1801, progress_pattern="^epoch"))
    assert all(text in built for text in (str(timeout), "1801", "^epoch"))


@both_forms
def test_tags_and_what_a_gang_does_anyway_pass(form):
    tagged = dict.fromkeys(["replicas", "schedule_timeout", "active_deadline_seconds"], TAG)
    anyway = {"daemon": False, "fail_fast": True, "scheduler_name": "regang"}
    assert TAG in str(form(**tagged, **anyway, topology={"required": TAG}, timeout=TAG))


@both_forms
def test_a_budget_of_no_unclear_retries_is_passed_on(form):
    built = str(form(unclear_retries=0))
    assert re.search(r"unclear-?[Rr]etries\W+0", built), built


def test_a_sidecars_volume_is_mounted_once_in_each_role():
    scratch = EmptyDirVolume(name="scratch", mount_path="/scratch")
    mount = models.VolumeMount(name="scratch", mount_path="/again")
    sidecar = UserContainer(name="side", volumes=[scratch], volume_mounts=[mount])
    (step,) = plugin_step(replicas=None, roles=[Role(name="a"), Role(name="b")], sidecars=[sidecar])
    pods = [role["template"]["spec"] for role in step["plugin"]["gang"]["roles"]]
    assert [len(pod["containers"][1]["volumeMounts"]) for pod in pods] == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        *(({"limit": limit}, "limit must be") for limit in (-1, "three", 2.5, True, None, 2**31)),
        ({"backoff": "30s"}, "backoff: give a Backoff"),
        ({"backoff": models.Backoff(factor=2)}, "backoff: give a Backoff with a duration"),
        ({"backoff": models.Backoff(duration="1 min")}, "backoff.duration"),
        ({"backoff": models.Backoff(duration="1m", max_duration="1d")}, "backoff.max_duration"),
        ({"backoff": models.Backoff(duration="1m", cap="1.5")}, "backoff.cap"),
        ({"backoff": models.Backoff(duration="1m", factor="1.5")}, "backoff.factor"),
    ],
)
def test_a_wrong_retry_strategy_is_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        retry_on_infrastructure(**arguments)


@pytest.mark.parametrize("limit", [0, 5, "5", TAG])
def test_a_right_retry_strategy_is_kept(limit):
    backoff = models.Backoff(duration="30", factor=2, cap=TAG, max_duration="1h30m")
    built = retry_on_infrastructure(limit, backoff).build()
    assert (built.limit.root, built.backoff) == (limit, backoff)
