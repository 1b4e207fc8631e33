import asyncio

from regang_controller.runtime.workqueue import WorkQueue


def test_a_key_that_fails_is_retried_and_stops_no_other():
    async def scenario():
        seen, done = [], asyncio.Event()

        async def reconcile(key):
            seen.append(key)
            if key == "bad" and seen.count(key) < 3:
                raise ValueError("malformed")
            if key == "bad":
                done.set()

        queue = WorkQueue("test", reconcile)
        for key in ("bad", "good", "good"):
            queue.add(key)
        running = asyncio.create_task(queue.run(workers=1))
        await done.wait()
        running.cancel()
        return seen

    assert asyncio.run(scenario()) == ["bad", "good", "bad", "bad"]


def test_a_key_added_while_it_is_worked_on_runs_again_but_never_twice_at_once():
    async def scenario():
        trace, done = [], asyncio.Event()

        async def reconcile(key):
            trace.append("start")
            if len(trace) == 1:
                queue.add(key)
            await asyncio.sleep(0.01)
            trace.append("end")
            if len(trace) == 4:
                done.set()

        queue = WorkQueue("test", reconcile)
        queue.add("key")
        running = asyncio.create_task(queue.run(workers=4))
        await done.wait()
        running.cancel()
        return trace

    assert asyncio.run(scenario()) == ["start", "end", "start", "end"]


def test_it_stops_although_a_cancelled_reconcile_fails_in_its_clean_up():
    async def scenario():
        began = asyncio.Event()

        async def reconcile(_key):
            try:
                began.set()
                await asyncio.Event().wait()
            finally:
                raise ValueError("no longer the leader")

        queue = WorkQueue("test", reconcile)
        queue.add("key")
        running = asyncio.create_task(queue.run(workers=2))
        await began.wait()
        running.cancel()
        await asyncio.wait([running], timeout=30)
        return running.cancelled()

    assert asyncio.run(scenario())
