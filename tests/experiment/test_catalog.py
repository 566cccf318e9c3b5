"""The quick check of an algorithm's settings, against the classes themselves."""

from typing import Annotated

import pytest

from marl_rllib.algorithms.registry import ALGORITHMS, method_class
from marl_rllib.errors import InputError
from marl_rllib.experiment import catalog
from marl_rllib.experiment.json_schema import schema_of
from marl_rllib.settings import Natural, Numbers, Positive, Schedule, Settings

VALUES = (None, True, "no", 0, 2, 0.5, "2k", "3e-4", "GRU", "8,8", [8, 8], [[0, 1e-3]], {"end": 0})


def fault(check, *arguments):
    try:
        check(*arguments, "algorithm")
    except InputError as error:
        return str(error)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_refuses_nothing_that_the_class_takes(name):
    model = method_class(name).Settings
    for key in model.model_fields:
        for value in VALUES:
            if not fault(model.parse, {key: value}):
                assert not fault(catalog.precheck, {"name": name, key: value}), (key, value)


@pytest.mark.parametrize(
    "given",
    [
        {"gama": 1},
        {"gamma": 2},
        {"tau": "fast"},
        {"window": 257},
        {"hidden": [8, 0]},
        {"hidden": "8,wide"},
        {"replay_steps": "lots"},
        {"memory": "gur"},
        {"agent_id": "perhaps"},
        {"epsilon": {"ende": 0}},
        {"epsilon": {"end": 2}},
    ],
    ids=str,
)
def test_a_plain_fault_is_told_in_the_words_of_the_class(given):
    quick = fault(catalog.precheck, {"name": "qmix", **given})
    assert quick and quick == fault(method_class("qmix").Settings.parse, given)


def test_a_new_type_needs_no_code_of_its_own(monkeypatch):
    class Novel(Settings):
        lr: Positive | tuple[tuple[Natural, Positive], ...] | Schedule = 0.5
        """A rate, or steps with rates."""
        sizes: Annotated[tuple[int, ...], Numbers] = (1, 2)

    schema = schema_of(Novel)
    monkeypatch.setattr(catalog, "entry", lambda _: catalog.Entry("", "", schema))
    assert [*catalog.rows(schema)] == [
        ("lr", "0.5", "A rate, or steps with rates."),
        ("sizes", "[1, 2]", ""),
    ]
    assert not fault(catalog.precheck, {"name": "iql", "lr": [[0, 1], ["1k", 0.1]], "sizes": "3,4"})
    assert "should be greater than 0" in fault(catalog.precheck, {"name": "iql", "lr": -1})
    assert "should be a valid number" in fault(catalog.precheck, {"name": "iql", "lr": "fast"})
    assert "Did you mean 'end'" in fault(catalog.precheck, {"name": "iql", "lr": {"ende": 0}})
