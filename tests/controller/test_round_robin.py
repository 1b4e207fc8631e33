from regang_controller.runtime.round_robin import RoundRobinQueue


def queue_of(*keys):
    """A key's first letter is its namespace."""
    queue = RoundRobinQueue()
    for key in keys:
        queue.put(key[0], key, None)
    return queue


def drained(queue):
    return [queue.take()[0] for _ in range(len(queue))]


def test_namespaces_take_turns():
    assert drained(queue_of("a1", "a2", "a3", "b1", "c1", "b2")) == [
        "a1",
        "b1",
        "c1",
        "a2",
        "b2",
        "a3",
    ]


def test_a_key_that_comes_again_keeps_its_place():
    assert drained(queue_of("a1", "a2", "a1")) == ["a1", "a2"]


def test_the_longest_line_pays_for_an_overflow():
    queue = queue_of("a1", "b1", "b2", "c1")
    queue.shed()
    assert drained(queue) == ["a1", "b1", "c1"]
