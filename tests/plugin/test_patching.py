import json
import random
import subprocess

from regang_plugin import patching


def test_lists_merge_in_the_order_that_kubernetes_gives_them(tools):
    dice = random.Random(1)

    def variables(value):
        return [
            {"name": name, "value": value} for name in dice.sample("ABCDEF", dice.randint(1, 5))
        ]

    def containers(value):
        return [{"name": f"c{n}", "image": "i", "env": variables(value)} for n in range(200)]

    spec, patch = {"containers": containers("own")}, {"containers": containers("patched")}
    for each in patch["containers"][::3]:
        each["env"].append({"name": "G", "value": "new"})
        each["env"][0] = {"name": each["env"][0]["name"], "$patch": "delete"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    command = [
        tools.kubectl,
        "patch",
        "--local",
        "-f-",
        "-ojson",
        "-p",
        json.dumps({"spec": patch}),
    ]
    theirs = subprocess.run(
        command, input=json.dumps(pod), capture_output=True, text=True, check=True
    )

    assert patching.apply(spec, json.dumps(patch)) == json.loads(theirs.stdout)["spec"]
