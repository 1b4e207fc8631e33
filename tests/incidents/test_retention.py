"""Which incidents expire, and which names the metrics give."""

from regang.api.policy import Incidents, PolicySpec
from regang.incidents.retention import expired
from regang_controller.controllers.incident import metrics
from tests.incidents.records import START, failure, incident

DAY = 86400


def test_an_incident_is_kept_for_30_days_after_its_last_failure():
    old, folded = incident(failure(0)), incident(failure(0), failure(60))
    assert expired([old, folded], Incidents(), START + 30 * DAY + 1) == [old]


def test_a_flood_in_one_namespace_erases_nothing_of_another():
    quiet = [incident(failure(n), namespace="quiet") for n in range(3)]
    flood = [incident(failure(100 + n), failure(100 + n), namespace="loud") for n in range(50)]
    assert expired(quiet + flood, Incidents(max_failures=10), START + DAY) == flood[:47]


def test_labels_stay_bounded_and_each_split_adds_up_to_the_total():
    many = [incident(failure(n), namespace=f"n{n}", node=f"g{n}", rule=f"r{n}") for n in range(99)]
    found = metrics.samples([*many, incident(failure(0))], PolicySpec(), START + 100)
    for by, names in (("rule", 2), ("namespace", 21), ("node", 21)):
        split = (metrics._FAILURES, ("1h", by))
        counts = [n for (gauge, labels), n in found.items() if (gauge, labels[:2]) == split]
        assert (len(counts), sum(counts)) == (names, 100)
