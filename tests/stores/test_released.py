"""Files that the first release wrote itself. They stand for users' data: never make them again."""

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

RELEASED = Path(__file__).with_name("released")
DOCUMENT = json.loads((RELEASED / "cluster.json").read_text("utf-8"))


@pytest.mark.parametrize("name", ["cluster.json", "cluster.yaml"])
def test_a_document_opens_whole(name):
    assert load_cluster(RELEASED / name).to_dict() == DOCUMENT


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
