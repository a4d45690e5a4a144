"""The installed `lockstep_torch` has all that each release had, and may have more."""

import copy
import json
from pathlib import Path

import lockstep_torch
import pytest
from python_api import breaks, describe

SAVED = Path(__file__).parent / "saved"
FIRST = json.loads((SAVED / "python_api.0.1.0.json").read_text())
OPTIONAL = {"name": "more", "kind": "keyword_only", "default": None}


@pytest.mark.parametrize("path", sorted(SAVED.glob("python_api.*.json")), ids=lambda x: x.stem)
def test_a_release_keeps_working(path):
    assert breaks(json.loads(path.read_text()), describe(lockstep_torch)) == []


def breaks_after(name, change):
    changed = copy.deepcopy(FIRST)
    change(changed[name] if name else changed)
    return breaks(FIRST, changed)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("", lambda api: api.update(more={"kind": "function"})),
        ("gae", lambda x: x["parameters"].insert(2, OPTIONAL)),
        ("gae", lambda x: x["parameters"][2].update(default=None)),
        ("all_reduce", lambda x: x["parameters"][2]["choices"].append("product")),
        ("ShapeError", lambda x: x["bases"].append("TypeError")),
    ],
)
def test_an_addition_is_accepted(name, change):
    assert breaks_after(name, change) == []


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("", lambda api: api.pop("losses.policy_loss"), "is gone"),
        ("", lambda api: api.pop("PeerFailure.rank"), "is gone"),
        ("", lambda api: api.pop("PolicySummary.loss"), "is gone"),
        ("gae", lambda x: x["parameters"].pop(), "lost the parameter cu_seqlens"),
        ("gae", lambda x: x["parameters"][3].update(default=0.99), "the default of gamma"),
        ("gae", lambda x: x["parameters"][3].pop("default"), "the default of gamma"),
        ("gae", lambda x: x["parameters"][0].update(kind="keyword_only"), "made rewards keyword"),
        ("gae", lambda x: x["parameters"].append({"name": "x", "kind": ""}), "required parameter"),
        ("ModelLimits.__init__", lambda x: x["parameters"].reverse(), "moved the parameter"),
        ("all_reduce", lambda x: x["parameters"][2]["choices"].pop(), "lost 'max'"),
        ("ShapeError", lambda x: x["bases"].remove("ValueError"), "lost 'ValueError'"),
        ("Samples", lambda x: x["tuple_fields"].append("more"), "changed its tuple_fields"),
        ("Communicator.has_failed", lambda x: x.update(kind="function"), "changed its kind"),
    ],
)
def test_a_break_is_refused(name, change, message):
    assert message in "\n".join(breaks_after(name, change))
