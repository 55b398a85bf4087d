"""One real server for the tests that need no options of their own."""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from placement_sched import Cluster, save_cluster
from placement_sched.testing import make_host, make_resource
from tests.services import missing
from tests.services.service import TOKEN, Served, eventually

pytestmark = pytest.mark.xdist_group("service")
ETC = Path(__file__).parents[2] / "etc"
ODD = 'c"<i>\\'
REAL = {"old": "a"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("routes")
    hosts = [make_host(name, memory="16G") for name in ("a", "b", ODD)]
    save_cluster(Cluster(hosts, [make_resource("old", "a", memory="4G")]), folder / "c.json")
    ini = "[placement_sched_service]\nmax_body_bytes = 4096\nmax_time_limit = 5\nmax_claims = 50"
    served = Served(folder / "service", folder / "c.json", "--debug", ini=ini)
    yield served
    assert served.stop() == 0
    assert TOKEN not in served.log and "Traceback" not in served.log, served.log


@pytest.fixture
def service(running):
    yield running
    for name in running.hosts_of().keys() - REAL:
        running.call("DELETE", f"/v1/placements/{quote(name, safe='')}")


def test_a_claim_is_made_repeated_and_given_back(service):
    first = service.place("pool/vm 1", "14G")
    assert (first.status_code, first.json()["host"]) == (201, "b")
    assert service.place("other", "14G").json()["host"] == ODD
    again = service.place("pool/vm 1", "14G")
    assert (again.status_code, again.json()) == (201, first.json())
    assert "claimed with other fields" in service.place("pool/vm 1", "1G").json()["error"]

    refused = service.place("third", "14G")
    assert (refused.status_code, refused.json()["explanation"]["refused"]) == (409, {"capacity": 3})
    path = "/v1/placements/pool/vm%201"
    assert [service.call("DELETE", path).status_code for _ in "12"] == [204, 404]
    assert service.place("third", "14G").json()["host"] == "b"


def test_a_real_resource_is_neither_placed_again_nor_released(service):
    same = service.place("old", "4G")
    assert (same.status_code, same.json()["host"]) == (200, "a")
    assert service.place("old", "8G").status_code == 409
    assert service.call("DELETE", "/v1/placements/old").status_code == 404
    assert service.hosts_of() == REAL


def test_the_terraform_example_takes_the_node_of_a_guest_that_has_another_size(service):
    resource = json.dumps({"id": "old", "demand": {"memory": "8G"}})
    done = subprocess.run(
        [sys.executable, ETC.parent / "examples/terraform/place.py"],
        input=json.dumps({"service": service.url, "resource": resource}),
        env=os.environ | {"PLACEMENT_SCHED_TOKEN": TOKEN},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, '{"host": "a"}'), done.stderr


@pytest.mark.parametrize(("memory", "granted", "refusal"), [("2G", 22, 409), ("1M", 50, 429)])
def test_32_racing_clients_never_overbook(service, memory, granted, refusal):
    with ThreadPoolExecutor(32) as pool:
        codes = list(pool.map(lambda n: service.place(f"vm{n}", memory).status_code, range(64)))
    assert sorted(codes) == [201] * granted + [refusal] * (64 - granted)
    assert len(service.hosts_of()) == granted + 1


def test_good_and_bad_requests_that_share_a_commit_each_get_their_own_answer(service):
    def ask(n):
        body = service.place(f"vm{n}", "1M" if n % 3 else f"bad{n}").json()
        return body.get("resource") or re.search(r"bad\d+", body["error"])[0]

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(64))) == [
            f"{'vm' if n % 3 else 'bad'}{n}" for n in range(64)
        ]


GOOD = {"id": "x", "demand": {"cpu": 1}}
BASIC = {"Authorization": "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()}
BAD = {
    "no token": ({"body": GOOD, "token": None}, 401, "Bearer"),
    "wrong token": ({"body": GOOD, "token": TOKEN[:-1]}, 401, "Bearer"),
    "broken password": ({"body": GOOD, "headers": {"Authorization": "Basic ?é"}}, 401, "Bearer"),
    "another site's form": ({"body": GOOD, "headers": BASIC | {"Origin": "null"}}, 403, "reading"),
    "too large": ({"body": GOOD | {"labels": {"a": "x" * 5000}}}, 413, "max_body_bytes"),
    "too large, in chunks": ({"data": iter([b" " * 3000] * 2)}, 413, "max_body_bytes"),
    "not JSON": ({"data": '{"id": "x",}'}, 400, "line 1, column"),
    "not UTF-8": ({"data": b'{"id": "\xff"}'}, 400, "UTF-8"),
    "deep": ({"data": "[" * 2000}, 400, "nested"),
    "a list": ({"body": [GOOD]}, 400, "mapping"),
    "a typo": ({"body": {"id": "x", "demnad": {}}}, 400, "did you mean 'demand'"),
    "NaN": ({"data": '{"id": "x", "demand": {"cpu": NaN}}'}, 400, "cpu"),
    "no size": ({"body": GOOD | {"demand_unknown": True}}, 400, "holds room"),
    "a line break": ({"body": GOOD | {"id": "x\ny"}}, 400, "to be given back"),
    "a dot segment": ({"body": GOOD | {"id": "x/../y"}}, 400, "to be given back"),
    "a bad loss": ({"body": GOOD | {"survive": -1}}, 400, "survive"),
    "its own host": ({"body": GOOD | {"host": "a"}}, 400, "the service chooses"),
    "its own expiry": ({"body": GOOD | {"labels": {"placement_sched.claim": 9e9}}}, 400, "is set"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_a_4xx_and_changes_nothing(service, case):
    arguments, code, words = BAD[case]
    answer = service.call("POST", "/v1/placements", **arguments)
    assert (answer.status_code, words in answer.json()["error"]) == (code, True), answer.text
    assert service.hosts_of() == REAL


def test_only_healthz_is_open(service):
    paths = [*service.call("GET", "/openapi.json").json()["paths"], "/openapi.json", "/nothing"]
    codes = {path: service.call("GET", path, token=None).status_code for path in paths}
    assert codes == dict.fromkeys(paths, 401) | {"/healthz": 200}
    assert service.call("GET", f"/?token={TOKEN}", token=None).status_code == 401


VM = {"demand": {"memory": "8G"}}
QUESTIONS = {
    "evacuate": ({"hosts": ["a"], "exclude": ["b"]}, lambda r: r["moves"][0]["target"] == ODD),
    "failover": ({"hosts": ["a"]}, lambda r: list(r["placements"]) == ["old"]),
    "repair": ({}, lambda r: r["moves"] == []),
    "rebalance": ({"max_moves": 0}, lambda r: r["moves"] == []),
    "resilience": ({"lose": 2}, lambda r: r["status"] == "safe"),
    "headroom": ({"resource": VM, "survive": 0}, lambda r: r["count"] == 5),
    "consolidate": ({"survive": 0}, lambda r: len(r["emptied"]) == 2),
    "make-room": ({"resource": VM}, lambda r: r["status"] == "complete"),
    "pack": ({"resources": [VM | {"id": "p"}]}, lambda r: list(r["placements"]) == ["p"]),
}


@pytest.mark.parametrize("kind", QUESTIONS)
def test_a_plan_moves_nothing(service, kind):
    body, is_right = QUESTIONS[kind]
    answer = service.call("POST", f"/v1/plans/{kind}", body)
    assert answer.status_code == 200 and is_right(answer.json()), answer.text
    assert service.hosts_of() == REAL


@pytest.mark.parametrize(
    ("kind", "body", "code", "words"),
    [
        ("repiar", {}, 404, "did you mean 'repair'"),
        ("evacuate", {}, 400, "needs 'hosts'"),
        ("evacuate", {"hosts": ["z"]}, 400, "unknown host 'z'"),
        ("repair", {"time_limit": 6}, 400, "over max_time_limit"),
        ("repair", {"scheduler": 1}, 400, "takes no 'scheduler'"),
    ],
)
def test_a_bad_question(service, kind, body, code, words):
    answer = service.call("POST", f"/v1/plans/{kind}", body)
    assert (answer.status_code, words in answer.json()["error"]) == (code, True), answer.text


def test_promtool_accepts_the_metrics_and_the_rules(service):
    promtool = shutil.which("promtool") or missing("promtool is not installed")
    service.place("x")
    text = eventually(lambda: "verdict=" in (t := service.call("GET", "/metrics").text) and t)
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)
    subprocess.run([promtool, "check", "rules", ETC / "prometheus-alerts.yml"], check=True)
    assert "placement_sched_claims 1.0" in text
    assert 'placement_sched_resilience{verdict="safe"} 1.0' in text
    for name in re.findall(r"placement_sched_\w+", (ETC / "prometheus-alerts.yml").read_text()):
        assert f"# TYPE {name} " in text


SAME, EVIL = {"Sec-Fetch-Site": "same-origin"}, {"Origin": "http://other.example"}
WRITERS = {
    "a script": ({}, 200),
    "the page, behind a proxy": (SAME | {"Origin": "https://proxy.example"}, 200),
    "the page, over plain HTTP": ({"Origin": "http://lab:1", "Host": "lab:1"}, 200),
    "another site": (EVIL | {"Sec-Fetch-Site": "cross-site"}, 403),
    "another site, over plain HTTP": (EVIL, 403),
    "another port": ({"Sec-Fetch-Site": "same-site"}, 403),
    "a sandbox": ({"Origin": "null"}, 403),
}


@pytest.mark.parametrize(("headers", "code"), WRITERS.values(), ids=WRITERS)
def test_a_password_writes_only_from_the_page_itself(service, headers, code):
    answer = service.call("PUT", "/v1/controller", {"paused": False}, headers=BASIC | headers)
    assert answer.status_code == code


def test_a_wrong_password_gets_a_sentence(service):
    answer = service.call("GET", "/", headers={"Accept": "text/html"}, auth=("me", "wrong"))
    assert (answer.status_code, answer.text[:33]) == (401, "The password is missing or wrong.")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("what=loss&host=z", "Unknown host"),
        ("what=fire&host=a", "not &#39;fire"),
        ("", "<h1>c.json"),
    ],
)
def test_the_page_answers_in_words(service, query, words):
    assert words in service.call("GET", f"/?{query}").text


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [({"approved": True}, 409, "--approve"), ({"approve": True}, 400, "expected")],
)
def test_an_approval_that_cannot_be_taken(service, body, code, words):
    answer = service.call("PUT", "/v1/controller/advice/1", body)
    assert (answer.status_code, words in answer.json()["error"]) == (code, True)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(service, tmp_path):
    program = Path(sys.executable).with_name("schemathesis")
    flags = "--checks not_a_server_error --phases examples,fuzzing --max-examples 20 --seed 1"
    done = subprocess.run(
        [
            program,
            "run",
            f"{service.url}/openapi.json",
            *flags.split(),
            "-H",
            f"Authorization: Bearer {TOKEN}",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout
