"""Restarts, cut connections and full disks."""

import contextlib
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput, OutcomeUnknown, PlacementError, ServiceError
from placement_sched.framework.store import TryAgain
from placement_sched.storage import StorageScheduler
from placement_sched.stores.sql import postgresql
from tests.services import free_port
from tests.services.postgres import PASSWORD, Postgres, Relay
from tests.stores.helpers import agreed, hosts, ids, sql, vm

SECTION = "placement_sched_store"
# How the relay knows these requests. Only PostgreSQL writes one record in one statement.
REQUESTS = {
    "postgres": {"write one": b"appended", "put": b"CONFLICT (name", "commit": b"COMMIT\0"},
    "mariadb": {"write one": b"\3COMMIT", "put": b"DUPLICATE KEY", "commit": b"\3COMMIT"},
}
only_postgres = pytest.mark.parametrize("kind", ["postgres"])


@pytest.fixture(params=["postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def kind(request):
    return request.param


@pytest.fixture
def server(kind, request):
    return request.getfixturevalue(kind)


@pytest.fixture
def step(kind):
    return {"pull": b"newest", "begin": b"BEGIN", **REQUESTS[kind]}


@pytest.fixture
def url(server):
    url = server.new_url()
    save_cluster(hosts(), url)
    return url


@pytest.fixture
def relay(server):
    with Relay(server.port) as relay:
        yield relay


def through(relay, url):
    return url.replace(f":{relay.target}/", f":{relay.port}/")


def consume(manager, names):
    """One write. Unlike `place`, it would complain if it were made twice."""
    manager.session.write(lambda: [manager.consume(vm(name), "h0") for name in names])


@pytest.mark.parametrize("how", ["request", "reply"])
@pytest.mark.parametrize(
    ("names", "at"),
    [("a", "pull"), ("a", "write one"), ("ab", "begin"), ("ab", "put"), ("ab", "commit")],
)
def test_a_cut_connection_ends_in_exactly_one_write(url, relay, step, names, at, how):
    with HostManager.open(through(relay, url)) as manager:
        relay.fail(step[at], how)
        consume(manager, names)
        assert relay.sprung == 1
        assert ids(agreed(manager, url)) == list(names)


@only_postgres
def test_a_request_that_arrives_after_it_was_given_up_has_no_effect(url, monkeypatch):
    with HostManager.open(url) as manager:
        database, delayed = manager.session.store._store._database, []
        change, step_back = database.change, time.sleep

        def delay(*request):
            if request[0] != database.WRITE_ONE or delayed:
                return change(*request)
            delayed.append(request)
            raise TryAgain("the connection was lost")

        def deliver(seconds):
            delayed.append(change(*delayed[0]))
            step_back(seconds)

        monkeypatch.setattr(database, "change", delay)
        monkeypatch.setattr("placement_sched.framework.session._CROWDED", math.inf)
        monkeypatch.setattr(manager.session, "_lost_at", 0)
        monkeypatch.setattr(time, "sleep", deliver)
        consume(manager, "a")
        assert delayed[1:] == [0]
        assert ids(agreed(manager, url)) == ["a"]


@only_postgres
def test_a_write_that_waited_while_the_log_was_pruned_past_it_loses(url, configured):
    conf = configured(SECTION, log_length=1)
    with HostManager.open(url) as slow, HostManager.open(url, conf) as fast:
        database = fast.session.store._store._database
        # The same lock, but held across transactions.
        lock = postgresql._LOCK.replace("_xact", "")
        database.rows(f"SELECT {lock}")
        with ThreadPoolExecutor(1) as pool:
            decision = pool.submit(Scheduler(slow).place, vm("late"))
            while not (
                database.rows("SELECT 1 FROM pg_locks WHERE NOT granted") or decision.done()
            ):
                time.sleep(0.01)
            for name in "abcd":
                consume(fast, name)
            database.disconnect()
            assert decision.result().host == "h1"
        assert ids(agreed(slow, url)) == [*"abcd", "late"]


@pytest.mark.parametrize("how", ["request", "reply"])
def test_a_cut_while_the_store_is_made(server, relay, step, how):
    url = server.new_url()
    relay.fail(step["commit"], how)
    save_cluster(hosts(), through(relay, url))
    assert (relay.sprung, load_cluster(url)) == (1, hosts())


@pytest.mark.parametrize(("how", "written"), [("request", []), ("reply", ["a"])])
def test_an_unknown_outcome_is_settled_by_placing_again(url, relay, step, configured, how, written):
    with HostManager.open(through(relay, url), configured(SECTION, reconnect_timeout=0)) as manager:
        relay.fail(step["write one"], how, stay_down=True)
        with pytest.raises(OutcomeUnknown, match="may have happened"):
            Scheduler(manager).place(vm("a"))
        assert ids(load_cluster(url)) == written
        relay.refusing = False
        assert Scheduler(manager).place(vm("a")).host == "h0"
        assert ids(agreed(manager, url)) == ["a"]


@pytest.mark.parametrize("how", ["request", "reply"])
def test_a_volume_with_a_claim_id_is_claimed_once(url, relay, step, configured, how):
    conf = configured(SECTION, reconnect_timeout=0)
    with StorageScheduler.open(through(relay, url), conf) as scheduler:
        scheduler.report("h@a", {"total_capacity_gb": 100, "free_capacity_gb": 100})
        relay.fail(step["commit"], how, stay_down=True)
        with pytest.raises(OutcomeUnknown):
            scheduler.place(60, claim_id="v1")
        relay.refusing = False
        assert scheduler.place(60, claim_id="v1").pool == "h@a#_pool0"
    with StorageScheduler.open(url) as other:
        assert other.rank(40) and not other.rank(41)
        assert other.revert("h@a#_pool0", 60, claim_id="v1")


@pytest.mark.parametrize(("names", "at"), [("a", "write one"), ("ab", "commit")])
def test_silence_is_not_waited_for_for_ever(url, relay, step, configured, names, at):
    with HostManager.open(through(relay, url), configured(SECTION, timeout=1)) as manager:
        relay.fail(step[at], "silent")
        consume(manager, names)
        assert relay.sprung == 1
        assert ids(agreed(manager, url)) == list(names)


@only_postgres
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_a_restart(postgres, url, configured, how):
    lazy = url + "%20-csynchronous_commit%3Doff"
    with (
        HostManager.open(lazy, configured(SECTION, reconnect_timeout=120)) as patient,
        HostManager.open(url, configured(SECTION, reconnect_timeout=0)) as hasty,
    ):
        assert patient.session.store._store._database.rows("SHOW synchronous_commit") == [("on",)]
        patient.consume(vm("before"), "h0")
        postgres.stop(how)
        starter = threading.Thread(target=postgres.start)
        try:
            with pytest.raises(ServiceError, match="cannot connect"):
                hasty.consume(vm("refused"), "h0")
        finally:
            starter.start()
        patient.consume(vm("after"), "h0")
        starter.join()
        assert ids(agreed(hasty, url)) == ids(agreed(patient, url)) == ["before", "after"]


@only_postgres
def test_an_account_that_may_only_select(postgres, url):
    schema = url.rpartition("%3D")[2]
    postgres.run(
        f"CREATE USER viewer PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO viewer;"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO viewer"
    )
    with HostManager.open(url.replace("://sched", "+psycopg2://viewer")) as manager:
        with pytest.raises(ServiceError, match="permission denied"):
            manager.consume(vm("a"), "h0")
        assert agreed(manager, url) == hosts()


@only_postgres
def test_apply_fails_without_a_move_if_it_may_not_record_one(url, cli, tmp_path):
    with HostManager.open(url) as manager:
        manager.consume(vm("a"), "h0")
    plan, conf, moved = (tmp_path / name for name in ("plan.json", "conf", "moved"))
    plan.write_text(cli("evacuate", url, "h0", "--format", "json").out)
    conf.write_text(f"[placement_sched_apply]\nmove_command = touch {moved}")
    read_only = f"{url}%20-cdefault_transaction_read_only%3Don"
    done = cli("apply", read_only, plan, "--execute", "--config-file", conf, "--format", "json")
    assert (done.code, done.json["status"], moved.exists()) == (3, "failed", False)
    assert "read-only" in done.json["reason"]


@only_postgres
def test_no_password_shows(postgres, url, cli, caplog):
    caplog.set_level(logging.DEBUG)
    for name in ("sqlalchemy", "psycopg"):
        caplog.set_level(logging.DEBUG, name)
    here = f"127.0.0.1:{postgres.port}"
    secret, shown = "hunter2", ""
    for bad, message in [
        (f"postgresql://sched:{secret}@{here}/postgres", "authentication failed"),
        (f"postgresql://sched@{here}/postgres?password={secret}", "authentication failed"),
        (f"postgresql://sched:{secret}@127.0.0.1:{free_port()}/x", "refused"),
        (f"postgresql://sched:a/b c?{secret}@{here}/postgres", "authentication failed"),
        (f"postgresql://sched:a@{secret}@{here}/postgres", "%40"),
        (f"postgresql://{here}/postgres?password=a@{secret}", "%40"),
        (f"postgresql://sched:{secret}/postgres", "expected a URL"),
        (f"postgresql://sched:{secret}@{here}/postgres?colour=red", "option"),
        (f"oracle://sched:{secret}@{here}/x", "unknown store"),
        (f"sqlite://sched:{secret}@{here}/x", "name a file"),
        (postgres.url("absent"), "does not exist"),
        (postgres.new_url(), "no store here"),
    ]:
        with pytest.raises(PlacementError, match=message):
            load_cluster(bad)
        shown += cli("show", bad, "--debug").err
    with pytest.raises(InvalidInput) as caught:
        HostManager.open(f"postgresql:/sched:{secret}@{here}")
    for command in (
        ["convert", url, url],
        ["convert", url, url, "--replace"],
        ["show", url],
        ["report", url, "--output", url],
    ):
        done = cli(*command, "--debug")
        shown += done.out + done.err
    shown += str(caught.value) + caplog.text
    assert secret not in shown and PASSWORD not in shown


def test_a_file_that_is_removed_or_replaced_takes_no_write_unseen(tmp_path):
    folder = tmp_path / "store"
    folder.mkdir()
    url = f"sqlite:///{folder}/state.db"
    save_cluster(hosts(), url)
    with HostManager.open(url) as manager:
        manager.consume(vm("a"), "h0")
        for file in folder.iterdir():
            file.unlink()
        with pytest.raises(ServiceError, match="has been removed"):
            manager.consume(vm("b"), "h0")
        assert list(folder.iterdir()) == []
        save_cluster(hosts(3), url)
        manager.consume(vm("c"), "h2")
        assert ids(agreed(manager, url)) == ["c"]


def test_a_damaged_record_stops_every_call_until_it_is_mended(store_url):
    save_cluster(hosts(), store_url)
    with HostManager.open(store_url) as writer, HostManager.open(store_url) as reader:
        writer.consume(vm("a"), "h0")
        put = "UPDATE placement_sched_records SET data = '{}' WHERE name = 'a'"
        for data, message in [
            ("{", "cannot read resource 'a'"),
            ("[]", "cannot read resource 'a'"),
            ('{"id": "a", "colour": "red"}', "colour"),
        ]:
            sql(store_url, put.format(data))
            with pytest.raises(InvalidInput, match=message):
                reader.snapshot()
        sql(store_url, put.format('{"id": "a", "host": "nowhere"}'))
        for read in (load_cluster, HostManager.open):
            with pytest.raises(InvalidInput, match="nowhere"):
                read(store_url)
        sql(store_url, put.format('{"id": "a"}'))
        assert ids(agreed(reader, store_url)) == ["a"]


def on_small_disk(folder):
    """A prefix under which a command, and it alone, has 1 MiB of memory mounted at `folder`."""
    script = 'mount -t tmpfs -o size=1m,mode=700 small "$0" && exec "$@"'
    return [
        *("unshare", "--map-root-user", "--mount", "sh", "-c", script, folder),
        *("unshare", "--map-user=1000", "--map-group=1000"),
    ]


def require_small_disk(folder, **how):
    if shutil.which("unshare") is None:
        pytest.skip("a small disk needs Linux's unshare")
    probe = subprocess.run([*on_small_disk(folder), "true"], capture_output=True, text=True, **how)
    if probe.returncode:
        pytest.skip(f"a small disk needs user namespaces: {probe.stderr.strip()}")


def outlast_a_full_disk(url, fill, free):
    save_cluster(hosts(cpu=1000), url)
    with HostManager.open(url) as manager:
        scheduler, confirmed = Scheduler(manager), []
        fill()
        with pytest.raises(ServiceError, match=r"disk is full|No space left") as caught:
            for number in range(1000):
                confirmed.append(scheduler.place(vm(f"vm{number}")).resource)
        assert not isinstance(caught.value, OutcomeUnknown)
        assert ids(agreed(manager, url)) == confirmed
        free()
        scheduler.place(vm("later"))
    assert ids(load_cluster(url)) == [*confirmed, "later"]


def outlast_in_sqlite(folder):
    assert os.path.ismount(folder)
    filler = Path(folder, "filler")

    def fill():
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(2 << 20))

    outlast_a_full_disk(f"sqlite:///{folder}/state.db", fill, filler.unlink)


def test_a_full_disk_under_sqlite(tmp_path):
    require_small_disk(tmp_path)
    code = f"from {__name__} import outlast_in_sqlite as run; run({str(tmp_path)!r})"
    command = [*on_small_disk(tmp_path), sys.executable, "-c", code]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])


def test_a_full_disk_under_postgresql(postgres):
    import psycopg

    require_small_disk(postgres.folder, cwd="/", **postgres.user)
    server = Postgres(on_small_disk("small"))
    (server.folder / "small").mkdir()
    with server:
        server.run(f"CREATE TABLESPACE small LOCATION '{server.folder}/small'")
        server.run("CREATE TABLE filler (n bigint) TABLESPACE small")

        def fill():
            with pytest.raises(psycopg.errors.DiskFull):
                server.run("INSERT INTO filler SELECT generate_series(1, 100000)")

        url = server.new_url() + "%20-cdefault_tablespace%3Dsmall"
        outlast_a_full_disk(url, fill, lambda: server.run("DROP TABLE filler"))
