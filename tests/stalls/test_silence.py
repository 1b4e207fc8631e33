"""When silence is a stall, against a fake clock and the sandbox's model of a kubelet's logs."""

import asyncio
from collections import defaultdict

import pytest

from regang.api import names
from regang_controller.controllers.stall import polling
from regang_controller.controllers.stall.log_reader import parameters
from regang_controller.controllers.stall.scanner import LONGEST_LINE, Scanner
from regang_controller.controllers.stall.silence import Limits, Log, Nothing, Silence, declared
from regang_sandbox.nodes.server import select
from tests.builders import pod

START = 1_800_000_000
TIMEOUT = 600
# A stall is found within two intervals and the confirming round.
SLACK = 130
EMISSARY = 'time=2027-01-01T00:00:00Z level=INFO msg="capturing logs" argo=true'


class Gang:
    """Members that write at set times, which count from the start."""

    def __init__(self, size=4, skew=0, timeout=TIMEOUT, **limits):
        self.limits, self.skew = Limits(timeout, **limits), skew
        self.logs = [Log(("team", f"p{rank}"), str(rank), "node", "main") for rank in range(size)]
        self.lines = defaultdict(list)
        self.rotations = defaultdict(list)
        self.is_unreadable = lambda rank, now: False
        self.now, self.reads = 0, 0

    def writes(self, rank, times, text="step"):
        self.lines[rank] = sorted([*self.lines[rank], *((at, text + "\n") for at in times)])
        return self

    async def read(self, query):
        self.reads += 1
        rank = int(query.log.uid)
        if self.is_unreadable(rank, self.now):
            return Nothing.UNREADABLE
        rotated = max((at for at in self.rotations[rank] if at <= self.now), default=-1)
        zero = START + self.skew
        lines = [(zero + at, text) for at, text in self.lines[rank] if rotated < at <= self.now]
        scanner = Scanner(query.pattern)
        scanner.feed(select(lines, parameters(query), zero + self.now))
        return scanner.finish(was_cut=False)

    def stalls_at(self, until=10_000):
        async def watch():
            silence = Silence(self.limits, self.logs, START + self.skew, START + self.now)
            while self.now < until:
                if await polling.has_stalled(silence, self.read, lambda: START + self.now):
                    return self.now
                self.now += silence.pause
            return None

        return asyncio.run(watch())


@pytest.mark.parametrize("pattern", ["", "^step"])
@pytest.mark.parametrize("talkers", [[0], [2], [3], [0, 1, 2, 3]])
def test_a_gang_stalls_a_timeout_after_its_last_line(talkers, pattern):
    gang = Gang(pattern=pattern)
    for rank in talkers:
        gang.writes(rank, range(5 + 14 * rank, 2000, 50))
    last = max(gang.lines[rank][-1][0] for rank in talkers)
    assert TIMEOUT <= gang.stalls_at() - last <= TIMEOUT + SLACK


@pytest.mark.parametrize("skew", [-86_400, -300, 300, 86_400])
def test_a_wrong_clock_on_the_node_makes_no_stall_and_hides_none(skew):
    gang = Gang(skew=skew).writes(1, range(0, 3000, 500)).writes(2, range(3000, 6001, 500))
    assert TIMEOUT <= gang.stalls_at() - 6000 <= 2 * TIMEOUT + SLACK


def test_members_may_take_turns():
    gang = Gang()
    for turn in range(20):
        gang.writes(turn % 4, [turn * (TIMEOUT - 5)])
    assert gang.stalls_at() is None


@pytest.mark.parametrize("pattern", ["", "step"])
@pytest.mark.parametrize("talker", [0, 1023])
@pytest.mark.parametrize("gap", [10, TIMEOUT - 5])
def test_a_healthy_gang_costs_one_read_an_interval(talker, gap, pattern):
    gang = Gang(1024, pattern=pattern).writes(talker, range(0, 6000, gap))
    assert gang.stalls_at(until=6000) is None
    assert gang.reads <= 6000 / gang.limits.interval + 3


def test_the_first_output_may_take_three_timeouts():
    assert Gang().writes(1, range(3 * TIMEOUT - 5, 10_000, 50)).stalls_at() is None
    assert 3 * TIMEOUT <= Gang().stalls_at() <= 3 * TIMEOUT + SLACK


def test_argos_own_line_does_not_end_the_start_up():
    assert Gang().writes(0, [0], EMISSARY).stalls_at() >= 3 * TIMEOUT


@pytest.mark.parametrize("banner", [[], [1]])
@pytest.mark.parametrize("delay", [900, 5000])
def test_an_initial_delay_holds_whatever_was_written(delay, banner):
    assert delay <= Gang(initial_delay=delay).writes(0, banner).stalls_at() <= delay + SLACK


def test_only_lines_that_match_are_progress():
    gang = Gang(pattern=r"^step \d+$").writes(0, range(0, 1001, 50), "step 7")
    for rank in range(4):
        gang.writes(rank, range(0, 10_000, 7), "NCCL INFO step 7")
    assert TIMEOUT <= gang.stalls_at() - 1000 <= TIMEOUT + SLACK


@pytest.mark.parametrize("rank", [0, 2])
def test_a_log_that_cannot_be_read_is_never_silence(rank):
    gang = Gang().writes(0, [0])
    gang.is_unreadable = lambda asked, now: asked == rank and now > 100
    assert gang.stalls_at() is None


def test_the_clock_restarts_after_an_outage():
    gang = Gang().writes(0, [0])
    gang.is_unreadable = lambda _, now: 500 < now <= 3000
    assert gang.stalls_at() >= 3000 + TIMEOUT


def test_a_new_leader_waits_a_whole_timeout_but_grants_no_second_start_up():
    gang = Gang(initial_delay=4000).writes(0, [0])
    gang.now = 5000
    assert TIMEOUT <= gang.stalls_at() - 5000 <= TIMEOUT + SLACK


@pytest.mark.parametrize("pattern", ["", "step"])
def test_a_line_that_is_rotated_away_unseen_still_counts(pattern):
    gang = Gang(pattern=pattern).writes(0, range(1, 10_000, 400))
    gang.rotations[0] = range(402, 10_000, 800)
    assert gang.stalls_at() is None


def test_a_busy_log_that_was_just_rotated_gets_a_second_look():
    gang = Gang().writes(0, [0]).writes(2, range(3000))
    gang.rotations[2] = [TIMEOUT]
    assert gang.stalls_at(until=3000) is None


def test_a_gang_that_set_no_timeout_must_have_written_once():
    assert Gang(needs_output=True).stalls_at() is None
    assert Gang(needs_output=True).writes(2, [0]).stalls_at() <= TIMEOUT + 2 * SLACK


STAMP = b"2027-01-15T08:00:00.123456789Z "
AT = pytest.approx(START + 0.123456, abs=1e-5)


@pytest.mark.parametrize(
    ("body", "pattern", "answer"),
    [
        (b"", "", Nothing.SILENT),
        (STAMP + b"\n", "", AT),
        (STAMP + b"cut sho", "", AT),
        (b"2027-01-15T16:00:00.123456789+08:00 x\n", "", AT),
        (STAMP + b"\xff step\r\n", "step$", AT),
        (STAMP + b"idle\n", "2027", Nothing.SILENT),
        (STAMP + b"step\n2027-01-15T09:00:00Z idle\n", "step", AT),
        (STAMP + b"x" * LONGEST_LINE + b"step\n", "step", Nothing.SILENT),
        (b"unable to retrieve container logs for containerd://1", "", Nothing.UNREADABLE),
        (STAMP + b"idle\nfailed to read log file", "step", Nothing.UNREADABLE),
    ],
)
@pytest.mark.parametrize("size", [3, 1 << 16])
def test_a_reply_reads_the_same_in_any_pieces(body, pattern, answer, size):
    scanner = Scanner(pattern)
    for start in range(0, len(body), size):
        scanner.feed(body[start : start + size])
    assert scanner.finish(was_cut=False) == answer


def test_a_reply_that_was_cut_is_not_silence():
    assert Scanner("step").finish(was_cut=True) is Nothing.UNREADABLE


def test_the_longest_timeout_applies():
    patient = {names.STALL_TIMEOUT: "1h", names.STALL_INITIAL_DELAY: "90"}
    pods = [pod(annotations=each) for each in ({}, {names.STALL_TIMEOUT: "5"}, patient)]
    assert declared(pods) == Limits(3600, 90)
    assert declared(pods[:1]) is None
