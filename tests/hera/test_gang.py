import asyncio
import copy
import json
import threading
import warnings
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from hera.workflows import (
    DAG,
    Artifact,
    AsyncWorkflowsService,
    ClusterWorkflowTemplate,
    CronWorkflow,
    Resources,
    Steps,
    Task,
    UserContainer,
    Volume,
    Workflow,
    WorkflowsService,
    WorkflowTemplate,
    models,
)

from regang.api.gang import GangSpec
from regang.hera import Gang, Role, retry_on_infrastructure

pytestmark = pytest.mark.filterwarnings("error")

BODY = {
    "id": "{{node.name}}/{{retries}}",
    "replicas": 4,
    "template": {"spec": {"containers": [{"name": "main", "image": "trainer"}]}},
}
KINDS = {
    Workflow: {},
    WorkflowTemplate: {},
    ClusterWorkflowTemplate: {},
    CronWorkflow: {"schedules": ["0 * * * *"]},
}


def trainer(**fields):
    return Gang(**{"name": "train", "image": "trainer", "replicas": 4} | fields)


def train_template(document):
    spec = document["spec"].get("workflowSpec", document["spec"])
    return next(each for each in spec["templates"] if each["name"] == "train")


def built(**fields):
    with Workflow(name="w", entrypoint="train") as workflow:
        trainer(**fields)
    return workflow.to_dict()


@pytest.fixture
def server():
    """An Argo Server that keeps what it is sent, and answers with it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            listener.received = next(v for v in request.values() if isinstance(v, dict))
            answer = json.dumps(listener.received).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        listener.url = f"http://127.0.0.1:{listener.server_port}"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield listener
        listener.shutdown()


@pytest.mark.parametrize("kind", KINDS)
def test_the_body_survives_to_dict_to_yaml_create_and_lint(kind, server):
    namespace = {} if kind is ClusterWorkflowTemplate else {"namespace": "team"}
    with kind(name="w", entrypoint="train", **namespace, **KINDS[kind]) as workflow:
        trainer()
    service = workflow.workflows_service = WorkflowsService(host=server.url)

    documents = [workflow.to_dict(), yaml.safe_load(workflow.to_yaml())]
    for send in (workflow.create, workflow.lint):
        send()
        documents.append(server.received)

    assert [train_template(each)["plugin"] for each in documents] == [{"gang": BODY}] * 4
    assert workflow.workflows_service is service


def test_the_body_survives_running_a_template_as_a_workflow(server):
    service = WorkflowsService(host=server.url)
    with WorkflowTemplate(name="w", namespace="team", workflows_service=service) as template:
        trainer()
    template.create_as_workflow()
    assert server.received["kind"] == "Workflow"
    assert train_template(server.received)["plugin"] == {"gang": BODY}


def test_the_body_survives_an_async_create(server):
    async def create():
        async with AsyncWorkflowsService(host=server.url) as service:
            with Workflow(name="w", namespace="team", workflows_service=service) as workflow:
                trainer()
            await workflow.async_create(wait=False)

    with warnings.catch_warnings():
        # Hera itself hands its request to httpx in a deprecated way.
        warnings.filterwarnings("ignore", "Use 'content=")
        asyncio.run(create())
    assert train_template(server.received)["plugin"] == {"gang": BODY}


@pytest.mark.parametrize("use", ["steps", "dag", "task"])
def test_a_gang_defined_elsewhere_can_be_used_in_a_workflow(use):
    train = trainer()
    with Workflow(name="w") as workflow, (Steps if use == "steps" else DAG)(name="main"):
        Task(name="a", template=train) if use == "task" else train(with_items=[1, 2])
    assert train_template(workflow.to_dict())["plugin"] == {"gang": BODY}


def test_a_copied_workflow_builds_itself():
    with Workflow(name="first") as workflow:
        trainer()
    duplicate = copy.deepcopy(workflow)
    duplicate.name = "second"
    assert duplicate.to_dict()["metadata"]["name"] == "second"


def test_a_gang_added_outside_any_with_block_keeps_its_body():
    with warnings.catch_warnings(action="ignore"):
        document = Workflow(name="w", templates=[trainer()]).to_dict()
    assert train_template(document)["plugin"] == {"gang": BODY}


def test_nothing_else_in_the_process_is_patched():
    filters = list(warnings.filters)
    built()
    other = models.Template.model_validate({"name": "t", "plugin": {"other": {"a": 1}}})
    assert other.model_dump(exclude_none=True)["plugin"] == {}
    assert "build" not in vars(Workflow(name="plain"))
    assert warnings.filters == filters


def test_roles_take_what_they_do_not_set_from_the_gang():
    document = built(
        replicas=None,
        env={"A": "1", "B": "1"},
        command=["serve"],
        roles=[
            Role(name="launcher", command=["mpirun"], env={"B": "2"}),
            Role(
                name="worker", replicas="3", resources=Resources(gpus=8), node_selector={"a": "b"}
            ),
        ],
        succeed_when="launcher",
        min_member=2,
        schedule_timeout="10m",
        active_deadline_seconds=60,
        topology={"required": "rack"},
    )
    body = train_template(document)["plugin"]["gang"]
    del body["id"]
    spec = GangSpec.model_validate(body)
    launcher, worker = (role.template["spec"] for role in spec.roles)

    assert (spec.size, spec.minimum, spec.deciding_ranks) == (4, 2, range(1))
    assert (spec.schedule_timeout, spec.active_deadline_seconds) == (600, 60)
    assert spec.topology.required == "rack"
    assert launcher["containers"][0]["command"] == ["mpirun"]
    assert [each["value"] for each in launcher["containers"][0]["env"]] == ["1", "2"]
    assert worker["containers"][0]["command"] == ["serve"]
    assert worker["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    assert (worker["nodeSelector"], "nodeSelector" in launcher) == ({"a": "b"}, False)


def test_volumes_shm_and_sidecars_reach_the_pod():
    document = built(
        volumes=[Volume(name="work", mount_path="/work", size="1Gi")],
        shm="8Gi",
        sidecars=[UserContainer(name="side", image="proxy", mirror_volume_mounts=True)],
        retry_strategy=retry_on_infrastructure(limit=5),
    )
    template = train_template(document)
    main, side = template["plugin"]["gang"]["template"]["spec"]["containers"]

    assert [mount["mountPath"] for mount in main["volumeMounts"]] == ["/work", "/dev/shm"]
    assert side == {"name": "side", "image": "proxy", "volumeMounts": main["volumeMounts"]}
    assert template["volumes"][0]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Gi"}
    assert document["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] == "work"
    assert template["retryStrategy"] == {"retryPolicy": "OnError", "limit": 5}
    assert not template.keys() & {"container", "sidecars"}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"replicas": None}, "either replicas or roles"),
        ({"roles": [Role(name="a")]}, "either replicas or roles"),
        ({"succeed_when": "launcher"}, "must name one of its roles"),
        ({"inputs": [Artifact(name="data", path="/data")]}, "use @gang"),
    ],
)
def test_a_gang_that_cannot_work_is_refused(fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        built(**fields)
