from regang_controller.runtime.round_robin import RoundRobinQueue


def rota_of(*keys):
    """A key's first letter is its namespace."""
    rota = RoundRobinQueue()
    for key in keys:
        rota.put(key[0], key, None)
    return rota


def drained(rota):
    return [rota.take()[0] for _ in range(len(rota))]


def test_namespaces_take_turns():
    assert drained(rota_of("a1", "a2", "a3", "b1", "c1", "b2")) == [
        "a1",
        "b1",
        "c1",
        "a2",
        "b2",
        "a3",
    ]


def test_a_key_that_comes_again_keeps_its_place():
    assert drained(rota_of("a1", "a2", "a1")) == ["a1", "a2"]


def test_the_longest_line_pays_for_an_overflow():
    rota = rota_of("a1", "b1", "b2", "c1")
    rota.shed()
    assert drained(rota) == ["a1", "b1", "c1"]
