"""Starting, refreshing, reloading and stopping the real service."""

import signal
import socket
import subprocess
import sys
import time

import pytest
import requests

from placement_sched import AntiAffinity, Cluster, Quorum, save_cluster
from placement_sched.testing import make_host, make_resource
from tests.report.test_page import text_of
from tests.services.service import TOKEN, eventually

QUICK = "[placement_sched_service]\ninterval = 0.1\n"
HOSTS = [make_host(name, memory="16G") for name in "ab"]
# Two guests that a rule keeps apart are on one host, so the controller has something to repair.
CROWDED = Cluster(
    HOSTS, [make_resource(name, "a") for name in "xy"], [AntiAffinity("apart", ["x", "y"])]
)


@pytest.fixture
def file(tmp_path):
    save_cluster(Cluster(HOSTS), tmp_path / "c.json")
    return tmp_path / "c.json"


@pytest.mark.parametrize(
    ("token", "flags", "ini", "words"),
    [
        (" ", [], "", "needs a token"),
        (TOKEN, ["--listen", "localhost"], "", "expected HOST:PORT"),
        (TOKEN, ["--listen", "0.0.0.0:0"], "", "set cert_file, or tls_proxy"),
        (TOKEN, ["--execute"], "", "needs a driver"),
        (TOKEN, [], f"{QUICK}cert_file = none.pem", "line 3: [placement_sched_service] cert_file"),
    ],
)
def test_it_does_not_start(cli, monkeypatch, file, token, flags, ini, words):
    monkeypatch.setenv("PLACEMENT_SCHED_TOKEN", token)
    file.with_name("s.conf").write_text(ini)
    done = cli("serve", file, "--config-file", file.with_name("s.conf"), *flags)
    assert (done.code, words in done.err) == (2, True), done.err


def test_a_claim_lasts_through_a_refresh_and_a_crash_until_the_source_shows_it(serve, file):
    first = serve(file, ini=QUICK)
    assert first.place("new", "10G").json()["host"] == "a"
    save_cluster(Cluster(HOSTS, [make_resource("other", "b")]), file)
    eventually(lambda: first.hosts_of() == {"new": "a", "other": "b"})
    first.process.kill()

    second = serve(file, ini=QUICK)
    assert second.hosts_of() == {"new": "a", "other": "b"}
    save_cluster(Cluster(HOSTS, [make_resource("new", "b", memory="10G")]), file)
    eventually(lambda: second.hosts_of() == {"new": "b"})
    assert second.call("DELETE", "/v1/placements/new").status_code == 404

    save_cluster(Cluster(HOSTS, quorum=Quorum(quorate=False)), file)
    eventually(lambda: second.hosts_of() == {})
    assert second.place("late").status_code == 503


def test_a_confirmed_claim_is_a_real_resource(serve, file):
    service = serve(file, ini=QUICK)
    assert service.place("pool/new").json()["host"] == "a"
    paths = ["pool/new/confirm", "pool/new/confirm", "no%0Ane/confirm"]
    codes = [service.call("POST", f"/v1/placements/{path}").status_code for path in paths]
    assert codes == [200, 200, 404]
    assert "no claim" in service.call("DELETE", "/v1/placements/two%0Alines").json()["error"]
    assert service.call("DELETE", "/v1/placements/pool/new").status_code == 404
    assert service.hosts_of() == {"pool/new": "a"}


def test_sighup_reloads_or_keeps_the_old_settings_and_claims_expire(serve, file):
    service = serve(file, "--debug", ini=f"{QUICK}token = {TOKEN}", token="")
    assert service.place("kept", "16G").status_code == 201

    service.ini.write_text(f"{QUICK}token = new-{TOKEN}\n[placement_sched]\novercommit = cpu:x")
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: "not reloaded" in service.log)
    assert service.hosts_of() == {"kept": "a"}

    service.ini.write_text(f"{QUICK}token = {TOKEN}\nclaim_time = 0.2")
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: 'outcome="done"' in service.call("GET", "/metrics").text)
    assert service.place("brief", "16G").json()["host"] == "b"
    eventually(lambda: file.touch() or service.place("next", "16G").status_code == 201)
    eventually(lambda: file.touch() or service.hosts_of() == {"kept": "a"})

    service.ini.write_text(f"{QUICK}token = new-{TOKEN}")
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: service.call("GET", "/v1/cluster").status_code == 401)
    assert service.call("GET", "/v1/cluster", token=f"new-{TOKEN}").ok


@pytest.mark.parametrize("in_store", [False, True], ids=["file", "store"])
def test_sighup_takes_up_a_site_file_that_was_not_set_before(serve, cli, file, in_store):
    store = f"sqlite:///{file.with_suffix('.db')}"
    assert cli("convert", file, store).code == 0
    service = serve(store if in_store else file, ini=QUICK)
    assert service.place("first", "1G").json()["host"] == "a"
    file.with_name("site.yaml").write_text('hosts: [{name: "*", reserved: {memory: 8G}}]')
    service.ini.write_text(f"{QUICK}[placement_sched]\nsite_file = {file.with_name('site.yaml')}")
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: "reserved" in service.call("GET", "/v1/cluster").json()["hosts"][1])
    assert service.place("large", "9G").status_code == 409


def test_tls_and_advice(serve, file):
    cert, key = file.with_name("cert.pem"), file.with_name("key.pem")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    where = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([*make.split(), *where], check=True, capture_output=True)
    save_cluster(CROWDED, file)
    service = serve(file, ini=f"{QUICK}cert_file = {cert}\nkey_file = {key}")
    service.verify = str(cert)
    assert eventually(service.last_round)["status"] == "advised"
    assert service.hosts_of() == {"x": "a", "y": "a"}
    assert "a → b" in text_of(service.call("GET", "/").text)
    with pytest.raises(requests.ConnectionError):
        requests.get(service.url.replace("https", "http") + "/healthz", timeout=30)


def slow_mover(folder):
    """Options for a move that notes its start, and ends once the file `go` exists."""
    script = folder / "move.sh"
    script.write_text(
        f'cd {folder}; echo "$1 $PLACEMENT_SCHED_TOKEN" >> begun\n'
        "for _ in $(seq 1200); do [ -e go ] && exit; sleep 0.05; done; exit 1"
    )
    return f"{QUICK}[placement_sched_apply]\nmove_command = sh {script} {{target}}\n"


def test_sigterm_awaits_the_move_under_way_and_the_action_is_kept(serve, file, tmp_path):
    save_cluster(CROWDED, file)
    service = serve(
        file, "--execute", ini=slow_mover(tmp_path).replace("\n", "\nclaim_time = 0.1\n", 1)
    )
    eventually((tmp_path / "begun").exists)
    assert service.place("built", "15G").json()["host"] == "b"
    # Nothing reads the source during the move, so nobody can say that the guest was not built.
    time.sleep(0.2)
    assert service.place("late", "15G").status_code == 409
    service.process.terminate()
    eventually(lambda: "stopping" in service.log)
    assert service.process.poll() is None
    (tmp_path / "go").touch()
    assert service.process.wait(60) == 0
    assert (tmp_path / "begun").read_text() == "b \n"

    # The file was written before the move, and must not undo it.
    again = serve(file, ini=QUICK)
    eventually(again.last_round)
    (action,) = again.call("GET", "/v1/controller").json()["actions"]
    assert (action["status"], again.hosts_of()[action["resource"]]) == ("moved", "b")


def test_two_services_on_one_postgresql_both_answer_and_one_acts(serve, postgres, tmp_path):
    save_cluster(CROWDED, url := postgres.new_url())
    both = [serve(url, "--execute", ini=slow_mover(tmp_path)) for _ in "12"]
    eventually((tmp_path / "begun").exists)
    (standby,) = eventually(lambda: [s for s in both if s.last_round().get("status") == "standby"])
    (tmp_path / "go").touch()
    eventually(lambda: standby.hosts_of() in ({"x": "a", "y": "b"}, {"x": "b", "y": "a"}))
    codes = [both[n % 2].place(f"vm{n}", "15G").status_code for n in range(4)]
    assert codes == [201, 201, 409, 409]
    assert both[1].place("vm0", "15G").json() == both[0].place("vm0", "15G").json()
    assert (tmp_path / "begun").read_text().count("\n") == 1

    (leader,) = set(both) - {standby}
    assert leader.stop() == 0
    eventually(lambda: standby.last_round()["status"] != "standby")
    assert standby.call("PUT", "/v1/controller", {"paused": True}).json()["paused"]
    eventually(lambda: standby.last_round()["status"] == "paused")


@pytest.mark.slow
def test_connections_that_send_no_request_are_closed(serve, file):
    service = serve(file)
    address = ("127.0.0.1", int(service.url.rpartition(":")[2]))
    whole = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
    idle = [socket.create_connection(address, timeout=30) for _ in range(30)]
    for number, connection in enumerate(idle):
        connection.sendall([b"", whole[:20], whole + whole[:20]][number % 3])
    for connection in idle:
        with connection:
            while connection.recv(4096):
                pass
    assert service.call("GET", "/healthz").ok


@pytest.mark.slow
def test_commands_beside_the_real_service_count_its_claims(serve, cli, file, monkeypatch):
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(file.parent))
    save_cluster(Cluster(HOSTS, [make_resource("v", "a", memory="10G")]), file)
    service, plan = serve(file), file.with_name("plan.json")
    plan.write_text(cli("evacuate", file, "a", "--format", "json").out)
    assert service.place("new", "10G").json()["host"] == "b"
    assert cli("evacuate", file, "a").code == 1
    file.with_name("a.conf").write_text("[placement_sched_apply]\nmove_command = true")
    applied = cli("apply", file, plan, "--execute", "--config-file", file.with_name("a.conf"))
    assert (applied.code, "6 GiB free" in applied.out) == (1, True), applied


def test_without_the_extra_it_says_which(cli, monkeypatch, file):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert "placement-sched[service]" in cli("serve", file).err
