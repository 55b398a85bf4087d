"""Databases that are not ours, or not of this release, and URLs that name none."""

import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from placement_sched import Host, HostManager, Scheduler, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput, MissingExtra, NoValidHost, ServiceError
from placement_sched.storage import StorageScheduler
from placement_sched.stores.sql import schema
from tests.services import free_port
from tests.stores.helpers import agreed, behind_its_back, hosts, ids, sql, vm

FIRST_SCHEMA = Path(__file__).with_name("first_schema.sql")
NEXT_REVISION = """
from alembic import op

revision, down_revision = "next", {last!r}

def upgrade():
    if op.get_context().dialect.name != "mysql":  # where it would commit what came before
        op.execute("ALTER TABLE placement_sched_log ADD COLUMN note TEXT")
    op.execute("UPDATE placement_sched_log SET revision = revision + 1000000")
    op.execute({then!r})
"""


def refused_untouched(url, message, folder):
    before = {file: file.read_bytes() for file in folder.iterdir() if file.suffix != ".db-shm"}
    for attempt in (
        load_cluster,
        HostManager.open,
        StorageScheduler.open,
        lambda url: save_cluster(hosts(), url, replace=True),
    ):
        with pytest.raises(InvalidInput, match=message):
            attempt(url)
    assert {f: f.read_bytes() for f in folder.iterdir() if f.suffix != ".db-shm"} == before


@pytest.mark.parametrize("table", ["instances", "alembic_version"])
def test_another_programs_database(store_url, tmp_path, table):
    sql(store_url, f"CREATE TABLE {table} (version_num TEXT)", f"INSERT INTO {table} VALUES ('1')")
    refused_untouched(store_url, f"not a placement-sched store.*{table}", tmp_path)
    with behind_its_back(store_url) as connection:
        assert connection.dialect.get_table_names(connection) == [table]


@pytest.mark.parametrize("theirs", [[], [("abc",)]])
def test_another_programs_tables_further_along_the_search_path(postgres, theirs):
    url, other = postgres.new_url(), postgres.new_url()
    rows = (f"INSERT INTO alembic_version VALUES ('{number}')" for (number,) in theirs)
    sql(other, "CREATE TABLE alembic_version (version_num TEXT)", *rows)
    both = f"{url},{other.rpartition('%3D')[2]}"
    save_cluster(hosts(), both)
    assert load_cluster(both) == load_cluster(url) == hosts()
    assert sql(other, "SELECT * FROM alembic_version") == theirs


def test_another_programs_database_with_a_log_that_it_has_yet_to_replay(tmp_path):
    live = sqlite3.connect(tmp_path / "other.db")
    live.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
    crashed = tmp_path / "crashed"
    crashed.mkdir()
    for name in ("other.db", "other.db-wal"):
        shutil.copy(tmp_path / name, crashed)
    live.close()
    refused_untouched(f"sqlite:///{crashed}/other.db", "has other tables", crashed)


@pytest.mark.parametrize("content", [b"hosts: []\n" * 50, b"x", b"SQLite format 3\0" + bytes(99)])
def test_a_file_that_is_no_database(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    refused_untouched(f"sqlite:///{tmp_path}/file", "not a placement-sched store", tmp_path)


def test_a_file_that_was_cut_short(tmp_path):
    path = tmp_path / "state.db"
    save_cluster(hosts(500), f"sqlite:///{path}")
    path.write_bytes(path.read_bytes()[:20_000])
    refused_untouched(f"sqlite:///{path}", "is damaged", tmp_path)


def test_a_database_from_a_newer_release(store_url, tmp_path):
    save_cluster(hosts(), store_url)
    sql(store_url, "UPDATE alembic_version SET version_num = '99'")
    before = sql(store_url, "SELECT * FROM placement_sched_records")
    refused_untouched(store_url, "newer placement-sched: its schema is '99'", tmp_path)
    assert sql(store_url, "SELECT * FROM placement_sched_records") == before


def test_the_revisions_listed_are_alembics():
    scripts = ScriptDirectory(schema.MIGRATIONS, version_locations=[schema.MIGRATIONS])
    assert [script.revision for script in scripts.walk_revisions()] == [*schema.REVISIONS[::-1]]


def test_a_later_release_upgrades_whole_or_not_at_all_and_older_processes_stop(store_url, tmp_path):
    save_cluster(hosts(), store_url)
    folder, last = shutil.copytree(schema.MIGRATIONS, tmp_path / "later"), schema.REVISIONS[-1]
    with HostManager.open(store_url) as older:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", folder)
            patch.setattr(schema, "REVISIONS", (*schema.REVISIONS, "next"))
            (folder / "next.py").write_text(NEXT_REVISION.format(last=last, then="nonsense"))
            with pytest.raises(Exception, match="syntax"):
                load_cluster(store_url)
            (folder / "next.py").write_text(NEXT_REVISION.format(last=last, then="SELECT 1 + 1"))
            assert load_cluster(store_url) == hosts()
        with pytest.raises(InvalidInput, match="newer placement-sched"):
            older.consume(vm("a"), "h0")


def test_a_database_of_the_first_schema_opens(store_url):
    """If this fails, write a migration. The fixture stands for users' data: never remake it."""
    statements = FIRST_SCHEMA.read_text(encoding="utf-8").split(";\n")[:-1]
    if store_url.startswith("mysql"):  # which has types of its own for the same tables
        with HostManager.open(store_url) as manager, manager.session.store.turn():
            rows = [each for each in statements if each.startswith("INSERT")]
        statements = ["SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'", *rows]
    with behind_its_back(store_url) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    with HostManager.open(store_url) as manager:
        cluster = agreed(manager, store_url)
        assert [host.name for host in cluster.hosts] == ["b", "a", "leased", "spare"]
        assert ids(cluster) == ["db", "moving", "web-1"]
        assert [rule.name for rule in cluster.rules] == ["apart"]
        assert (cluster.weigher, cluster.resources[1].target) == ("count", "b")
        assert [r.hosts for r in cluster.leases[0].reservations] == [("leased",), ("spare",)]
        assert [policy.type for policy in cluster.groups[0].policies] == ["deletion"]
        assert not manager.report_host("a", timestamp=0)
        assert Scheduler(manager).place(vm("db2", labels={"app": "db"})).host != "b"
    with StorageScheduler.open(store_url) as storage:
        storage.place(40)
        with pytest.raises(NoValidHost):
            storage.place(1)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("state.db", "named by a URL"),
        (None, "named by a URL"),
        ("sqlite://", "name a file"),
        ("sqlite:///:memory:", "name a file"),
        ("sqlite://state.db", "name a file"),
        ("sqlite:///state.db?mode=ro", "takes no options"),
        ("sqlite:///absent/state.db", "there is no folder"),
        ("sqlite:///.", "is not a file"),
        ("sqlite:///" + "x" * 300, "too long"),
        ("mysql://127.0.0.1:1", "of the form mysql"),
        ("mysql://u:a@b@127.0.0.1:1/x", "%40"),
        ("mysql://127.0.0.1:1/x?local_infile=1", "may have, once each, charset"),
        ("mysql://127.0.0.1:1/x?charset=latin1", "must be utf8mb4"),
        ("mariadb://127.0.0.1:1/x?ssl_ca=absent.pem", "ssl_ca: cannot read absent.pem"),
        ("mysql://127.0.0.1:1/x?ssl_check_hostname=perhaps", "true or false"),
        ("sqlit:///state.db", "did you mean 'sqlite'"),
    ],
)
def test_bad_urls(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match=message):
        HostManager.open(url)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("sqlite:///état #1 100%.db", "état #1 100%.db"),
        ("SQLite+pysqlite:///a%3Fb", "a?b"),
        ("sqlite:///~/empty.db", "empty.db"),
    ],
)
def test_file_names(url, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    if name == "empty.db":
        Path(name).touch()
    with HostManager.open(url) as manager:
        monkeypatch.chdir("/")
        manager.add_host(Host("h"))
    assert [file.name for file in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("postgresql:", "postgres:"),
        ("postgresql:", "postgresql+psycopg2:"),
        ("@127.0.0.1", "@127%2E0.0.1"),  # as the / of a socket's folder is written
        (r"@(.*?)(/.*)", r"@\2&host=\1&host=\1"),
        (r"@(.*?)/", r"@\1,\1/"),
    ],
)
def test_forms_of_a_postgresql_url(postgres, old, new):
    url = postgres.new_url()
    save_cluster(hosts(), re.sub(old, new, url))
    assert load_cluster(url) == hosts()


def test_a_list_of_servers_is_tried_in_turn_and_named_without_the_password(postgres):
    down = f"127.0.0.1:{free_port()}"
    url = postgres.new_url()
    save_cluster(hosts(), url.replace("@", f"@{down},"))
    assert load_cluster(url) == hosts()
    with pytest.raises(ServiceError, match=f"^postgresql://sched@{down},{down}/x: cannot connect"):
        load_cluster(f"postgresql://sched:hunter2@{down},{down}/x")


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [
        ("sqlite:///state.db", "sqlalchemy", "sql"),
        ("postgresql://127.0.0.1:1/x", "psycopg", "postgresql"),
        ("mysql+pymysql://127.0.0.1:1/x", "pymysql", "mysql"),
        ("placement://test", "openstack.config", "placement"),
    ],
)
def test_a_missing_extra_is_named(url, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtra, match=rf"placement-sched\[{extra}\]"):
        load_cluster(url)


def test_heavy_libraries_load_only_when_needed(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    save_cluster(hosts(), url)
    code = f"""
import sys, placement_sched.stores.sql, placement_sched.stores.placement
assert not {{"sqlalchemy", "openstack"}} & sys.modules.keys()
placement_sched.load_cluster({url!r})
assert not {{"alembic", "psycopg", "pymysql"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
