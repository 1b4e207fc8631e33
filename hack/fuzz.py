"""Coverage-guided fuzzing of what reads untrusted input. Needs `pip install atheris`.

python -m hack.fuzz TARGET [libFuzzer flags, such as -max_total_time=60]

Each target takes a JSON document. It may refuse it in the way that it names, and in no other.
"""

import contextlib
import json
import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["regang", "regang_controller", "regang_plugin"]):
    from hack.fuzz_targets import TARGETS

_JUNK = (
    None,
    True,
    0,
    -1,
    2**31,
    2**63 - 1,
    1e308,
    "",
    "0",
    "{{x}}",
    "9" * 40,
    [],
    {},
    [{}],
    [None],
)


def _places(holder):
    children = holder.items() if isinstance(holder, dict) else enumerate(holder)
    for key, child in children:
        yield holder, key
        if isinstance(child, dict | list):
            yield from _places(child)


def mutate(data: bytes, max_size: int, seed: int) -> bytes:
    """Keeps the document JSON, since bytes changed at random seldom get past the decoder."""
    dice, root = random.Random(seed), [json.loads(data.strip() or "0")]
    places = list(_places(root))
    holder, key = dice.choice(places)
    value, roll = holder[key], dice.random()
    if isinstance(value, str) and roll < 0.7:
        holder[key] = atheris.Mutate(value.encode(), len(value) + 32).decode(errors="ignore")
    elif roll < 0.3 and holder is not root:
        del holder[key]
    elif roll < 0.8:
        other, its_key = dice.choice(places)
        holder[key] = json.loads(json.dumps(other[its_key]))
    else:
        holder[key] = dice.choice(_JUNK)
    mutated = json.dumps(root[0]).encode()
    return mutated if len(mutated) <= max_size else data


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    target = TARGETS[sys.argv[1]]

    def run(data: bytes) -> None:
        with contextlib.suppress(*target.refusals):
            target.run(data.strip() or b"0")

    with tempfile.TemporaryDirectory() as corpus:
        for number, document in enumerate(target.seeds):
            target.run(json.dumps(document).encode())
            Path(corpus, str(number)).write_text(json.dumps(document))
        arguments = [sys.argv[0], corpus, "-max_len=20000", "-cross_over=0", *sys.argv[2:]]
        atheris.Setup(arguments, run, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
