"""Who enters the final and who wins it, with a stand-in for the workers that gives each candidate a set time."""

import math
from concurrent.futures import Future

import pytest
from tuning_programs import triple

from treadle._tune import search
from treadle._tune.builder import Survey
from treadle._tune.progress import Progress
from treadle._tune.records import Key, Records, Winner
from treadle._tune.spaces import RuleSpace
from treadle._tune.worker import Failure

KEY = Key("program", "llvm", "device")


class Bench:
    """The one parameter has the keys of `answers` as its values, and 1 as its default."""

    builders = rigs = 1

    def __init__(self, answers):
        self.answers, self.measured, self.compared = answers, [], set()

    def call_builder(self, method, *arguments):
        future = Future()
        future.set_result(getattr(self, method)(*arguments))
        return future

    call_rig = call_builder
    prepare = check = abandon = lambda *_: None

    def build(self, candidate):
        return candidate.choices.get("0.size", 1)

    def survey(self, candidate):
        size = self.build(candidate)
        return Survey(str(size), {"0.size": size}, {"0.size": list(self.answers)}, [])

    def measure(self, size):
        self.measured.append(size)
        return self.answers[size]

    def compare(self, sizes, rounds):
        self.compared.update(sizes)
        return [[self.answers[size]] * rounds for size in sizes]


@pytest.fixture
def records():
    records = Records(None, may_create=True)
    yield records
    records.close()


def searched(bench, records, seconds=math.inf):
    result = search.Search(triple, RuleSpace(), bench, records, KEY, {})
    result.run(seconds, Progress(seconds, is_shown=False))
    return result


def winner_of(result):
    return result.final()[0].parameters["0.size"]


def test_a_winner_needs_a_margin_and_nearly_every_round():
    usual = [100.0] * 10
    assert search.is_really_faster([97.0] * 9 + [120.0], usual)
    assert not search.is_really_faster([99.5] * 10, usual)
    assert not search.is_really_faster([90.0] * 6 + [101.0] * 4, usual)


def test_no_time_is_spent_on_finalists_that_cannot_win(records):
    bench = Bench({1: 10.0, 2: 9.0, 3: 11.0, 4: 500.0})
    assert winner_of(searched(bench, records)) == 2 and bench.compared == {1, 2, 3}


def test_a_second_search_resumes_but_checks_its_finalists_again(records):
    searched(Bench({1: 10.0, 2: 9.0, 3: 5.0, 4: Failure("hung", "")}), records)
    bench = Bench({1: 10.0, 2: 9.0, 3: Failure("wrong", "on these examples"), 4: 1.0})
    again = searched(bench, records)
    assert bench.measured == [1] and sorted(each.is_new for each in again.trials) == [False, False, False, True]
    assert winner_of(again) == 2 and records.results(KEY, "{}")["3"].outcome == "wrong"


def test_the_shortest_search_keeps_the_last_winner(records):
    records.set_winner(KEY, Winner({}, "3", {"choices": {"0.size": 3}}, 5.0, 10.0))
    assert winner_of(searched(Bench({1: 10.0, 2: 9.0, 3: 5.0}), records, seconds=0)) == 3


@pytest.mark.parametrize("presses", [1, 2])
def test_only_a_second_ctrl_c_ends_the_final(records, monkeypatch, presses):
    bench, duel, waits = Bench({1: 10.0, 2: 9.0}), Future(), iter(range(presses, -1, -1))
    result = searched(bench, records)

    def wait(futures):
        if next(waits):
            raise KeyboardInterrupt
        duel.set_result(bench.compare([1, 2], 10))

    monkeypatch.setattr(bench, "call_rig", lambda *_: duel)
    monkeypatch.setattr(result, "_wait", wait)
    try:
        assert winner_of(result) == 2 and presses == 1
    except KeyboardInterrupt:
        assert presses == 2
