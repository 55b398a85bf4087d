"""Work that would be done only once it is awaited is an error, whichever callback returns it."""

import pytest

from placement_sched.exceptions import InvalidInput, PlacementError, PluginError
from placement_sched.groups import ActionFailed, Policy, load_balance, load_policy
from placement_sched.groups.balancer import Balancer
from placement_sched.groups.schema import Key
from tests.groups.support import assert_whole, claims, make_group

# Python warns of a coroutine that is dropped without being closed.
pytestmark = pytest.mark.filterwarnings("error")


async def later(*_, **__):
    raise AssertionError("nothing awaits this")


def returns_a_coroutine(*_, **__):
    return later()


class Task:
    def __await__(self):
        yield


@pytest.mark.parametrize("method", ["create", "delete"])
def test_an_async_driver_is_refused_before_anything_changes(method):
    group = make_group(1)
    setattr(group.driver, method, later)
    with pytest.raises(InvalidInput, match=rf"{method}\(\), which must not be async"):
        group.replace("web-1")
    assert_whole(group, ["web-1"])


@pytest.mark.parametrize(
    ("create", "kept"),
    [(returns_a_coroutine, []), (lambda *_: Task(), ["web-1"])],
    ids=["a coroutine never began", "a task may yet create it"],
)
def test_an_awaitable_is_no_new_member(create, kept):
    group = make_group()
    group.driver.create = create
    with pytest.raises(ActionFailed, match="create returned an awaitable"):
        group.scale_out()
    assert claims(group) == kept
    assert all(group.member(key).problem for key in kept)


def test_a_member_keeps_its_room_if_delete_returns_an_awaitable():
    group = make_group(1)
    group.driver.delete = returns_a_coroutine
    with pytest.raises(ActionFailed, match="delete returned an awaitable"):
        group.scale_in()
    assert_whole(group, ["web-1"])


def use_every_hook(spec):
    """Return all that the group raises or reports."""
    group = make_group(2)
    try:
        group.attach(policy := load_policy(spec))
        results = [group.scale_out(), group.scale_in(), group.recover(), group.reconcile()]
        for call in (group.disable, group.enable, group.detach):
            call(policy)
    except PlacementError as error:
        return str(error)
    return " ".join(map(str, results))


@pytest.mark.parametrize(
    "hook",
    [
        *("parse", "validate", "attach", "detach", "enable", "disable"),
        *("choose", "before", "after", "broken", "reconcile"),
    ],
)
def test_a_policys_hook(hook):
    targets = [("before", "scale_in"), ("after", "scale_in")]
    kind = type("Lazy", (Policy,), {"targets": targets, hook: later})
    assert "policy 'Lazy' returned an awaitable" in use_every_hook({"type": kind})


def test_a_propertys_parser():
    kind = type("Lazy", (Policy,), {"schema": {"most": Key(later, 1)}})
    with pytest.raises(PluginError, match="the parser of 'most' returned an awaitable"):
        load_policy({"type": kind})


@pytest.mark.parametrize(
    "method", ["check", "validate", "build", "ping", "servers", "add", "remove", "destroy"]
)
def test_a_balancer_drivers_method(method, monkeypatch):
    idle = dict.fromkeys(Balancer.__abstractmethods__, lambda *_, **__: {})
    kind = type("Lazy", (Balancer,), idle | {method: later})
    monkeypatch.setattr(load_balance, "_driver_class", lambda _: kind)
    told = use_every_hook({"type": "load_balance", "properties": {"driver": "lazy"}})
    assert f"the balancer driver's {method} returned an awaitable" in told


@pytest.mark.parametrize(("result", "word"), [(False, "False"), ((n for n in ()), "a generator")])
@pytest.mark.parametrize(("method", "action"), [("create", "scale_out"), ("delete", "scale_in")])
def test_a_driver_that_did_nothing_changes_no_membership(method, action, result, word):
    group = make_group(1)
    setattr(group.driver, method, lambda *_: result)
    with pytest.raises(ActionFailed, match=f"{method} returned {word}"):
        getattr(group, action)()
    assert_whole(group, ["web-1"])
