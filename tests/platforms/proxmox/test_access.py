"""URLs, credentials and TLS."""

import contextlib
import logging
import ssl
import sys

import pytest
import requests
import urllib3

from placement_sched import load_cluster
from placement_sched.exceptions import InvalidInput, MissingExtra, ServiceError
from placement_sched.platforms.proxmox import connection
from placement_sched.platforms.proxmox.access import parse_urls
from placement_sched.platforms.proxmox.api import Api
from tests.services.proxmox import PASSWORD, TOKEN_ID, TOKEN_SECRET, USER, StandIn

SECTION = "placement_sched_proxmox"
CA_FILE = "OS_PLACEMENT_SCHED_PROXMOX__CA_FILE"


@pytest.mark.parametrize(
    ("given", "url", "user"),
    [
        ("proxmox://pve1", "https://pve1:8006", None),
        ("HTTPS://pve1:443/pve/api2/json/", "https://pve1:443/pve", None),
        ("https://pve1:8006/#v1:0:18:4:::::::", "https://pve1:8006", None),
        ("proxmox://root@pam@[fd00::1]:8007", "https://[fd00::1]:8007", "root@pam"),
        ("proxmox://ops%40pve!sched@pve1", "https://pve1:8006", "ops@pve!sched"),
        ("http://localhost:9", "http://localhost:9", None),
    ],
)
def test_urls(given, url, user):
    [endpoint] = parse_urls(given)
    assert (endpoint.url, endpoint.user) == (url, user)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://pve1.example.com", "in clear"),
        ("http://127.0.0.1.example.com", "in clear"),
        ("proxmox://root@pam:hunter2@pve1", "takes no secret"),
        ("proxmox://root:hunter2/x@pve1", "takes no secret"),
        ("proxmox://ops@pve!t=hunter2@pve1", "takes no secret"),
        ("proxmox://pve1?token=hunter2", "takes no secret"),
        ("proxmox://", "expected a host"),
        ("proxmox://pve1:port", "expected a host"),
        ("pve1", "expected a URL"),
    ],
)
def test_refused_urls(url, message):
    with pytest.raises(InvalidInput, match=message) as caught:
        parse_urls(url)
    assert "hunter2" not in str(caught.value)


def test_a_token_from_the_ini_file_wins(proxmox, pve, configured, monkeypatch):
    monkeypatch.setenv("PROXMOX_TOKEN_SECRET", "stale")
    conf = configured(SECTION, token_id=TOKEN_ID, token_secret=TOKEN_SECRET)
    assert len(load_cluster(proxmox.url, conf).hosts) == 3


def test_a_password_for_the_user_in_the_url(proxmox, pve, monkeypatch, caplog):
    monkeypatch.setenv("PROXMOX_PASSWORD", PASSWORD)
    caplog.set_level(logging.DEBUG)
    assert len(load_cluster(proxmox.url.replace("//", f"//{USER}@")).hosts) == 3
    assert [path for path, _ in proxmox.posts] == ["/access/ticket"]
    assert PASSWORD not in caplog.text
    assert "TICKET" not in caplog.text


@pytest.fixture
def logged_in(proxmox, pve, monkeypatch):
    monkeypatch.setenv("PROXMOX_PASSWORD", PASSWORD)
    with contextlib.closing(Api(proxmox.url.replace("//", f"//{USER}@"))) as api:
        yield api


@pytest.mark.parametrize(("seconds", "logins"), [(3600, 1), (0, 2)])
def test_a_ticket_is_used_until_it_is_old(proxmox, logged_in, monkeypatch, seconds, logins):
    monkeypatch.setattr(connection, "_TICKET_SECONDS", seconds)
    for _ in range(2):
        assert logged_in.get("cluster", "options") == {"allowed-tags": []}
    assert [params["password"] for _, params in proxmox.posts] == [PASSWORD] * logins


def test_an_account_with_a_second_factor_is_told_to_use_a_token(proxmox, logged_in):
    challenge = b'{"data": {"ticket": "PVE:!tfa!x", "CSRFPreventionToken": "x", "NeedTFA": 1}}'
    proxmox.fail("access/ticket", (200, "OK", challenge))
    with pytest.raises(ServiceError, match="second factor needs a token"):
        logged_in.get("cluster", "options")


def test_a_load_balancer_may_set_a_cookie(proxmox, logged_in):
    proxmox.fail("options", (200, "OK", b'{"data": 1}', ("Set-Cookie", "lb=1; Path=/")), times=1)
    assert [logged_in.get("cluster", "options") for _ in range(2)] == [1, {"allowed-tags": []}]


LOGINS = {
    "none": ({"TOKEN_ID": ""}, 2, "set PROXMOX_TOKEN_ID"),
    "no secret": ({"TOKEN_SECRET": ""}, 2, "set PROXMOX_TOKEN_SECRET"),
    "secret in the id": ({"TOKEN_ID": f"{TOKEN_ID}=hunter2"}, 2, "USER@REALM!NAME"),
    "line break": ({"TOKEN_SECRET": "hunter2\nx"}, 2, "a character that no token has"),
    "no realm": ({"TOKEN_ID": "", "USER": "root", "PASSWORD": "hunter2"}, 2, "needs its realm"),
    "wrong token": ({"TOKEN_SECRET": "hunter2"}, 3, "credentials were refused"),
    "wrong password": ({"TOKEN_ID": "", "USER": USER, "PASSWORD": "hunter2"}, 3, "were refused"),
}


@pytest.mark.parametrize(("settings", "code", "message"), LOGINS.values(), ids=LOGINS)
def test_bad_credentials_are_not_shown(proxmox, cli, monkeypatch, settings, code, message):
    for name, value in settings.items():
        monkeypatch.setenv(f"PROXMOX_{name}", value)
    done = cli("show", proxmox.url)
    assert (done.code, done.out) == (code, "")
    assert message in done.err
    assert "hunter2" not in done.err


def test_a_secret_that_the_server_repeats_is_hidden(proxmox):
    proxmox.fail("resources", (500, f"bad header {TOKEN_SECRET}", b""))
    with pytest.raises(ServiceError, match=r"bad header \*\*\*$"):
        load_cluster(proxmox.url)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_tls_is_verified_unless_turned_off(proxmox, pve, configured, monkeypatch, caplog):
    monkeypatch.delenv(CA_FILE)
    with pytest.raises(ServiceError, match=r"TLS failed: .*certificate.*set ca_file"):
        load_cluster(proxmox.url)
    assert proxmox.requests == []
    assert load_cluster(proxmox.url, configured(SECTION, verify_tls=False)).hosts
    assert "verify_tls is off" in caplog.text


@pytest.fixture
def strict_tls(monkeypatch):
    """Give every new TLS context the flag that it has by default from Python 3.13 on."""

    def strict(*args, **options):
        context = urllib3.util.create_urllib3_context(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict)
    monkeypatch.setattr(connection, "create_urllib3_context", strict)


@pytest.mark.parametrize("user", [TOKEN_ID, USER])
def test_a_root_ca_without_key_usage_is_trusted(proxmox, pve, strict_tls, monkeypatch, user):
    monkeypatch.setenv("PROXMOX_PASSWORD", PASSWORD)
    assert len(load_cluster(proxmox.url.replace("//", f"//{user}@")).hosts) == 3


@pytest.mark.parametrize("user", [TOKEN_ID, USER])
@pytest.mark.parametrize("wrong", ["CA", "name"])
def test_a_ca_file_still_verifies(proxmox, monkeypatch, user, wrong):
    monkeypatch.setenv("PROXMOX_PASSWORD", PASSWORD)
    url = proxmox.url.replace("//", f"//{user}@")
    if wrong == "CA":
        monkeypatch.setenv(CA_FILE, requests.certs.where())
    else:
        monkeypatch.setenv("no_proxy", "localhost")
        url = url.replace("127.0.0.1", "localhost")
    with pytest.raises(ServiceError, match="TLS failed"):
        load_cluster(url)
    assert proxmox.requests == []


def test_a_missing_ca_file(proxmox, monkeypatch, tmp_path):
    monkeypatch.setenv(CA_FILE, str(tmp_path / "gone.pem"))
    with pytest.raises(InvalidInput, match=r"ca_file: .*gone\.pem does not exist"):
        load_cluster(proxmox.url)


@pytest.mark.parametrize("user", [TOKEN_ID, USER])
def test_plain_http_to_loopback_goes_through_no_proxy(pve, monkeypatch, user):
    monkeypatch.setenv("PROXMOX_PASSWORD", PASSWORD)
    with StandIn(pve).running() as server, StandIn(pve).running() as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.url)
        assert load_cluster(server.url.replace("//", f"//{user}@")).hosts
        assert proxy.requests == []


def test_the_extra_is_named(proxmox, monkeypatch):
    monkeypatch.setitem(sys.modules, "proxmoxer.backends.https", None)
    with pytest.raises(MissingExtra, match=r"placement-sched\[proxmox\]"):
        load_cluster(proxmox.url)
