"""Small edits to the controller, each of which must break one promise of the chaos run."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import regang_controller
from benchmarks.chaos.promises import Promise

SOURCE = Path(regang_controller.__file__).parent


@dataclass(frozen=True)
class Mutation:
    name: str
    breaks: Promise
    faults: tuple[str, ...]
    at_once: dict[str, int]
    file: str
    edits: dict[str, str]
    """Text that stands in the file once, and what takes its place."""
    seconds: float = 5
    queued: int = 0
    """How many ordinary pods wait. Most bugs show soonest on a cluster that has room."""

    def copy_to(self, folder: Path) -> None:
        copy = shutil.copytree(SOURCE, folder / SOURCE.name, ignore=lambda *_: ["__pycache__"])
        text = (copy / self.file).read_text()
        for old, new in self.edits.items():
            if text.count(old) != 1:
                raise ValueError(f"{self.file} has changed: update the mutation {self.name}")
            text = text.replace(old, new)
        (copy / self.file).write_text(text)


_ENDS_EARLY = {"if not live:\n            update |=": "if True:\n            update |="}

MUTATIONS = (
    Mutation(
        "rejections-never-wait",
        Promise.RETRIED,
        ("outage",),
        {"step": 1},
        "webhooks/configuration.py",
        {"{_REJECTED} || ": ""},
    ),
    Mutation(
        "every-failure-is-error",
        Promise.NOT_RERUN,
        (),
        {"step": 2},
        "webhooks/pod_status.py",
        {'if verdict.cause != "infrastructure" and not deleted:': "if False:"},
    ),
    Mutation(
        "no-wait-for-silent-members",
        Promise.OUTLIVES_A_NODE,
        ("gang_loses_a_node",),
        {"steps": 1},
        "controllers/members/first_cause.py",
        {"causes.final_at(cause, unheard)": "0"},
    ),
    Mutation(
        "silence-is-no-stall",
        Promise.OUTLIVES_A_HANG,
        ("gang_hangs",),
        {},
        "controllers/stall/controller.py",
        {"if has_stalled:": "if False:"},
    ),
    Mutation(
        "unclear-is-the-users",
        Promise.OUTLIVES_A_TIMEOUT,
        ("collective_times_out",),
        {},
        "controllers/members/unclear.py",
        {"if not (cause.unclear and members):": "if True:"},
    ),
    Mutation(
        "exit-0-is-success",
        Promise.WORK_DONE,
        ("saver_is_drained",),
        {"step": 1},
        "webhooks/pod_status.py",
        {"if not (pod.finished and ": 'if not (pod.status.phase == "Failed" and '},
    ),
    Mutation(
        "no-wait-for-survivors",
        Promise.ONE_AT_A_TIME,
        ("node_shut_down",),
        {"plugin": 2},
        "controllers/gang/controller.py",
        {**_ENDS_EARLY, "self._has_predecessor(gang)": "False"},
        seconds=40,
    ),
    Mutation(
        "bound-pods-take-no-room",
        Promise.ROOM,
        (),
        {"steps": 3},
        "scheduler/cache/cache.py",
        {"if pod is None or pod.finished:": "if pod is None or pod.spec.node_name:"},
        seconds=30,
    ),
    Mutation(
        "no-fence",
        Promise.FENCED,
        ("freeze",),
        {"steps": 1},
        "runtime/election.py",
        {"_WRITE_FOR = 10.0": "_WRITE_FOR = 1000.0"},
    ),
    Mutation(
        "bound-members-do-not-count",
        Promise.WHOLE,
        ("crash",),
        {"steps": 1},
        "scheduler/cache/pod_group_info.py",
        {"bound.append(pod)": "pass"},
    ),
    Mutation(
        "survivors-are-left",
        Promise.TIDY,
        (),
        {"plugin": 2},
        "controllers/gang/controller.py",
        {
            **_ENDS_EARLY,
            "await stopping.for_each(placed, lambda pod: stopping.stop(self._client, pod))": "pass",
            "await self._delete([pod for pod in pods.values() if not pod.finished])": "pass",
        },
    ),
    Mutation(
        "services-are-left",
        Promise.TIDY,
        (),
        {"steps": 1},
        "controllers/stepgang/controller.py",
        {'await self._services.remove(key, "Workflow")': "pass"},
    ),
    Mutation(
        "taints-are-left",
        Promise.TIDY,
        ("outage",),
        {"step": 1},
        "controllers/nodehealth/controller.py",
        {"self._queue.add_after(name, due - now)": "pass"},
    ),
    Mutation(
        "placeholders-are-left",
        Promise.NO_HOLD,
        ("gang_loses_a_node",),
        {"steps": 1},
        "scheduler/writers/placeholders.py",
        {"self._states.pop(name, None)": "pass"},
        queued=4,
    ),
    Mutation(
        "allocated-devices-look-free",
        Promise.DEVICES,
        (),
        {"drasteps": 2, "draplugin": 2},
        "scheduler/filters/devices/claims.py",
        {"return tuple(each.id for each in claim.results if not each.admin_access)": "return ()"},
        seconds=60,
    ),
    Mutation(
        "groups-are-never-closed",
        Promise.QUOTA,
        (),
        {"kueuesteps": 2},
        "controllers/kueue/controller.py",
        {"await stopping.for_each(group.pods, self._mark_unretriable)": "pass"},
        seconds=60,
    ),
    Mutation(
        "leases-never-expire",
        Promise.TAKEOVER,
        ("crash",),
        {"steps": 1},
        "runtime/election.py",
        {"held and time.monotonic() - self._changed_at < LEASE_SECONDS": "held"},
    ),
    Mutation(
        "survivors-are-not-stopped",
        Promise.ENDS,
        (),
        {"steps": 2},
        "controllers/stepgang/member_endings.py",
        {"await stopping.for_each(survivors, ": "await stopping.for_each([], "},
    ),
)
