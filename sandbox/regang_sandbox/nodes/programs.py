"""What a simulated container does. Its command is interpreted, never executed.

The language is a sliver of sh: `sleep`, `echo`, `exit`, `true`, `false`, `[ a = b ]` and
`trap 'exit N' TERM`, joined by `;`, `&&` and `||`, with the container's variables and
`echo text > file`.
"""

import asyncio
import re
import shlex
import time
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from regang_sandbox.api import Object

RUN_SECONDS = "sandbox.regang.io/run-seconds"
BRIEFLY = 0.3
_OF_A_WORKFLOW = "workflows.argoproj.io/workflow"
_SECONDS = r"(\d+(\.\d+)?|infinity)"
_VARIABLE = re.compile(r"\$(?:\((\w+)\)|\{(\w+)\}|(\w+))")
_COMMAND = re.compile(
    rf"sleep {_SECONDS}|exit \d+|true|false|echo( .*)?|\[ \S* !?= \S* \]"
    r"|trap exit \d+ TERM",
    re.DOTALL,
)
_JOINERS = (";", "&&", "||")

Statement = tuple[str, list[str]]
"""What joins a command to the one before it, and its words."""


@dataclass
class Output:
    lines: list[tuple[float, str]] = field(default_factory=list)
    """Each line of the log, after the time at which it was written."""
    files: dict[str, str] = field(default_factory=dict)
    on_sigterm: int | None = None
    """The exit code with which the program answers SIGTERM, if it has set a trap."""

    @property
    def log(self) -> str:
        return "".join(line for _, line in self.lines)

    def write(self, text: str) -> None:
        """Adds the text to the log."""
        self.lines += [(time.time(), line) for line in text.splitlines(keepends=True)]


def script_of(container: Object, source: str = "") -> str:
    """The container's command as a script. `source` is that of an Argo script template."""
    words = [*container.get("command", ()), *container.get("args", ())]
    if words[1:2] == ["emissary"]:
        words = words[words.index("--") + 1 :]
    if words and PurePosixPath(words[0]).name in ("sh", "bash"):
        return source or (words[2] if len(words) > 2 and words[1].endswith("c") else "")
    return shlex.join(words)


def parse(script: str, variables: dict[str, str]) -> list[Statement] | None:
    """None for a script that is not wholly in the language."""
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    statements: list[Statement] = [(";", [])]
    try:
        for word in lexer:
            if word in _JOINERS:
                statements.append((word, []))
            else:
                expanded = _VARIABLE.sub(lambda m: variables.get(m[m.lastindex or 0], ""), word)
                statements[-1][1].append(expanded)
    except ValueError:
        return None
    statements = [statement for statement in statements if statement[1]]
    understood = all(_COMMAND.fullmatch(" ".join(words)) for _, words in statements)
    return statements if statements and understood else None


async def run(statements: list[Statement], output: Output) -> int:
    code = 0
    for joiner, words in statements:
        if (joiner == "&&" and code) or (joiner == "||" and not code):
            continue
        code = 0
        match words:
            case ["exit", number]:
                return int(number)
            case ["sleep", seconds]:
                await asyncio.sleep(min(float(seconds), 1e9))
            case ["echo", *text, ">", path]:
                output.files[path] = " ".join(text)
            case ["echo", *text]:
                output.write(" ".join(text) + "\n")
            case ["[", left, operator, right, "]"]:
                code = int((left == right) != (operator == "="))
            case ["trap", action, "TERM"]:
                output.on_sigterm = int(action.removeprefix("exit "))
            case ["false"]:
                code = 1
    return code


async def pretend(metadata: Object, output: Output, step_seconds: float = BRIEFLY) -> int:
    """Stands for a command that is not in the language, for as long as its pod asks."""
    # Probes and the uninstall Job must not take as long as the steps do.
    usual = step_seconds if _OF_A_WORKFLOW in metadata.get("labels", {}) else BRIEFLY
    seconds = metadata.get("annotations", {}).get(RUN_SECONDS, f"{usual:f}")
    if not re.fullmatch(_SECONDS, seconds):
        output.write(f"{RUN_SECONDS} must be a number or infinity, not {seconds!r}\n")
        return 2
    return await run([(";", ["sleep", seconds])], output)
