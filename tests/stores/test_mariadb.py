"""What only MariaDB and Galera can do to a store. The other store tests run on MariaDB too."""

import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, save_cluster
from placement_sched.conf import load_config
from placement_sched.exceptions import (
    InvalidInput,
    NoValidHost,
    PlacementError,
    ServiceError,
)
from placement_sched.stores.sql.lock import ServerLock
from tests.services import free_port
from tests.services.mariadb import PASSWORD
from tests.services.postgres import Relay
from tests.stores.helpers import agreed, hosts, ids, sql, vm
from tests.stores.test_faults import SECTION, consume, through

pytestmark = pytest.mark.slow


@pytest.fixture
def url(mariadb):
    url = mariadb.new_url()
    save_cluster(hosts(), url)
    return url


@pytest.fixture
def relay(mariadb):
    with Relay(mariadb.port) as relay:
        yield relay


@pytest.fixture
def nodes(galera):
    """The URLs of one empty database, on each of two nodes."""
    first = galera[0].new_url()
    galera[1].run("CREATE DATABASE IF NOT EXISTS later")  # it waits for the one before
    return first, galera[1].url(first.rpartition("/")[2])


@pytest.mark.parametrize("how", ["request", "reply"])
def test_a_cut_while_it_waits_for_its_turn_ends_in_exactly_one_write(url, relay, how):
    with HostManager.open(through(relay, url)) as manager:
        relay.fail(b"FOR UPDATE", how)
        consume(manager, "ab")
        assert (relay.sprung, ids(agreed(manager, url))) == (1, ["a", "b"])


@pytest.mark.parametrize(
    "at",
    [b"EXISTS placement_sched_log", b"EXISTS placement_sched_lock", b"acting", b"COMMIT"],
)
def test_a_store_that_was_left_half_made_is_empty_and_is_finished_by_the_next(
    mariadb, relay, configured, at
):
    url = mariadb.new_url()
    with HostManager.open(through(relay, url), configured(SECTION, reconnect_timeout=0)) as manager:
        relay.fail(at, "request", stay_down=True)
        with pytest.raises(ServiceError):
            manager.add_host(hosts().hosts[0])
    with pytest.raises(InvalidInput, match="there is no store here"):
        load_cluster(url)
    save_cluster(hosts(), url)
    assert load_cluster(url) == hosts()


def test_a_crash_and_a_restart(mariadb, url, configured):
    with HostManager.open(url, configured(SECTION, reconnect_timeout=120)) as manager:
        consume(manager, "a")
        mariadb.stop(signal.SIGKILL)
        (starter := threading.Thread(target=mariadb.start)).start()
        consume(manager, "b")
        starter.join()
        assert ids(agreed(manager, url)) == ["a", "b"]


def test_an_account_that_may_only_select_with_its_password_in_a_file(mariadb, url, tmp_path):
    database = url.rpartition("/")[2]
    mariadb.run(f"GRANT SELECT ON {database}.* TO viewer IDENTIFIED BY 'pass word'")
    (tmp_path / "my.cnf").write_text('[client]\nuser = viewer\npassword = "pass word"\n')
    mine = f"mariadb://127.0.0.1:{mariadb.port}/{database}?read_default_file={tmp_path}/my.cnf"
    with HostManager.open(mine) as manager:
        with pytest.raises(ServiceError, match="command denied"):
            manager.consume(vm("a"), "h0")
        assert agreed(manager, url) == hosts()


def test_forms_of_a_url(mariadb, url):
    database = url.rpartition("/")[2]
    mariadb.run("GRANT ALL ON *.* TO odd IDENTIFIED BY 'é€@/'")
    for form in (
        url.replace("mysql+pymysql", "mysql") + "?charset=utf8",
        f"mariadb+mariadbconnector://odd:é€%40%2F@127.0.0.1:{mariadb.port}/{database}",
        f"mysql://root@/{database}?unix_socket={mariadb.folder}/socket",
    ):
        assert load_cluster(form) == hosts()


def test_no_password_shows(mariadb, url, cli, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    secret, here, shown = "hunter2", f"127.0.0.1:{mariadb.port}", ""
    (tmp_path / "bad").write_text(f"password = {secret}\n")
    for bad, message in [
        (f"mysql://sched:{secret}@{here}/x", "Access denied"),
        (f"mysql://sched:{secret}@127.0.0.1:{free_port()}/x", "refused"),
        (f"mysql://sched@{here}/x?password={secret}", "may have"),
        (f"mysql://sched:{secret}/x", "expected a URL"),
        (f"mysql://{here}/x?read_default_file={tmp_path}/bad", "not an option file"),
        (f"{url}?ssl_ca={tmp_path}/bad", "cannot load its ssl files"),
        (f"{url}?ssl_check_hostname=true", "SSL|TLS"),
        (mariadb.url("absent"), "Unknown database"),
    ]:
        with pytest.raises(PlacementError, match=message):
            load_cluster(bad)
        shown += cli("show", bad, "--debug").err
    shown += caplog.text
    assert secret not in shown and PASSWORD not in shown


def test_the_acting_lock_is_one_for_each_database_and_ends_with_its_connection(mariadb, url):
    first, second, other = (ServerLock(u, load_config()) for u in (url, url, mariadb.new_url()))
    assert [lock.acquire() for lock in (first, first, second, other)] == [True, True, False, True]
    other.release()
    (connection,) = first._database.rows("SELECT CONNECTION_ID()")[0]
    mariadb.run(f"KILL {connection}")
    first.renew()
    assert not first.acquire()  # it is free again, but someone may have had it meanwhile
    assert second.acquire()
    second.release()


def test_writers_on_two_nodes_fill_a_cluster_exactly(nodes):
    save_cluster(hosts(4, cpu=15), nodes[1])

    def fill(url, name):
        placed = []
        with HostManager.open(url) as manager, pytest.raises(NoValidHost):
            for number in range(61):
                placed.append(Scheduler(manager).place(vm(f"{name}{number}")).resource)
        return placed

    with ThreadPoolExecutor(4) as pool:
        confirmed = [key for placed in pool.map(fill, nodes * 2, "abcd") for key in placed]
    assert len(confirmed) == 60
    assert [sorted(ids(load_cluster(url))) for url in nodes] == [sorted(confirmed)] * 2


def test_a_commit_that_loses_to_another_node_is_decided_again(nodes, monkeypatch):
    save_cluster(hosts(cpu=1), nodes[0])
    with HostManager.open(nodes[0]) as here, HostManager.open(nodes[1]) as there:
        database = here.session.store._store._database
        commit, rivals = database.commit, [vm("theirs")]

        def overtaken():
            while rivals:
                there.consume(rivals.pop(), "h0")
            commit()

        monkeypatch.setattr(database, "commit", overtaken)
        assert Scheduler(here).place(vm("ours")).host == "h1"
        assert ids(agreed(there, nodes[0])) == ["theirs", "ours"]


def test_the_acting_lock_holds_between_nodes_for_as_long_as_it_is_renewed(nodes, configured):
    first, second = (ServerLock(url, configured(SECTION, timeout=2)) for url in nodes)
    assert (first.acquire(), second.acquire()) == (True, False)
    time.sleep(2.5)
    assert (second.acquire(), first.acquire()) == (False, True)
    first.release()
    assert second.acquire()
    second._released.set()  # as if its process had died
    sql(nodes[1], "UPDATE placement_sched_locks SET expires = expires - INTERVAL 2 SECOND")
    assert (first.acquire(), second.acquire()) == (True, False)
    first.release()
    with pytest.raises(InvalidInput, match="there is no store here"):
        load_cluster(nodes[0])
