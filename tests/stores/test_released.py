"""Files that earlier releases wrote. They stand for users' data: never make them again.

`second.db` and `second.json` are from commit 0622221, and the others from af6b0b5.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from placement_sched import (
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.model import Provider, Quorum
from placement_sched.planning import load_plan
from placement_sched.storage import StorageScheduler

RELEASED = Path(__file__).with_name("released")
DOCUMENT = json.loads((RELEASED / "cluster.json").read_text("utf-8"))
SECOND = json.loads((RELEASED / "second.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [("cluster.json", DOCUMENT), ("cluster.yaml", DOCUMENT), ("second.json", SECOND)],
)
def test_a_document_opens_whole(name, expected):
    assert load_cluster(RELEASED / name).to_dict() == expected


def test_a_plan_opens_whole_and_its_moves_can_be_made():
    plan, saved = (
        load_plan(RELEASED / "plan.json"),
        json.loads((RELEASED / "plan.json").read_text()),
    )
    saved["moves"] = [move | {"assignment": {}} for move in saved["moves"]]
    assert {key: plan.to_dict()[key] for key in saved} == saved
    scheduler = Scheduler(HostManager(load_cluster(RELEASED / "cluster.json")))
    made = [scheduler.move(move.resource, move.target) for move in plan.moves]
    assert [decision.host for decision in made] == ["b", "b", "c"]


def test_a_database_opens_whole_and_takes_providers(tmp_path):
    url = f"sqlite:///{shutil.copy(RELEASED / 'state.db', tmp_path)}"
    with HostManager.open(url) as manager:
        assert manager.snapshot().to_dict() | {"groups": DOCUMENT["groups"]} == DOCUMENT
        assert not manager.report_host("a", timestamp=1_800_000_000)
        manager.add_provider(Provider("ceph", {"disk": "9T"}, hosts=["c"]))
        Scheduler(manager).place(Resource("large", {"disk": "5T"}))
    assert load_cluster(url).resources[-1].assignment == {"disk": ("ceph",)}


def test_a_database_with_providers_a_quorum_and_volumes_opens_whole(tmp_path):
    url = f"sqlite:///{shutil.copy(RELEASED / 'second.db', tmp_path)}"
    with HostManager.open(url) as manager:
        assert manager.snapshot().to_dict() == SECOND
        assert not manager.report_host("a", timestamp=1_800_000_000)
        manager.release("backed-up")
        Scheduler(manager).place(Resource("large", {"disk": "8T"}))
    assert load_cluster(url).resources[-1].assignment == {"disk": ("ceph pool",)}
    with StorageScheduler.open(url) as storage:
        assert storage.place(60, claim_id="v1").pool == "h@lvm#_pool0"  # the claim that it holds
        assert storage.rank(40) and not storage.rank(41)


@pytest.mark.parametrize(
    "new",
    [
        {"providers": [Provider("ceph a", {"disk": "1T"}, hosts=["h"])]},
        {"quorum": Quorum()},
        {"auto_balance": True},
        {"caveats": ["it cannot see zones"]},
    ],
    ids=lambda new: next(iter(new)),
)
def test_what_the_first_release_would_skip_is_stored_so_that_it_stops(tmp_path, new):
    """It reads five kinds and settings, and refuses a setting that has no `value`."""
    url, cluster = f"sqlite:///{tmp_path}/state.db", Cluster([Host("h")], **new)

    def stored():
        with closing(sqlite3.connect(tmp_path / "state.db")) as database:
            rows = database.execute("SELECT kind, data FROM placement_sched_records").fetchall()
        return sorted((kind, *json.loads(data)) for kind, data in rows if data)

    save_cluster(cluster, url)
    assert (load_cluster(url), stored()) == (cluster, [("host", "name"), ("setting", "record")])
    save_cluster(Cluster([Host("h")]), url, replace=True)
    assert stored() == [("host", "name")]
