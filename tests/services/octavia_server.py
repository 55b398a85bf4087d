"""Octavia's API and its real worker in one process. Run as: octavia_server.py FOLDER PORT.

Its amphora, compute and network drivers are Octavia's own no-op ones, so no traffic flows.
Beside it are a stand-in for Neutron's look-ups, under /network, and /faults to inject failures.
"""

import contextlib
import gc
import json
import re
import sqlite3
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs
from wsgiref.simple_server import WSGIRequestHandler, make_server

CONFIG = """\
[DEFAULT]
transport_url = fake://
log_file = {folder}/octavia.log
[oslo_messaging_notifications]
driver = noop
transport_url = fake://
[database]
connection = sqlite:///{folder}/octavia.db
pool_timeout =
sqlite_synchronous = false
[api_settings]
auth_strategy = noauth
enabled_provider_drivers = amphora:the real flows,amphorav2:the same under another name
pagination_max_limit = 3
[controller_worker]
amphora_driver = amphora_noop_driver
compute_driver = compute_noop_driver
network_driver = network_noop_driver
image_driver = image_noop_driver
client_ca = {folder}/ca.pem
[certificates]
cert_manager = noop_cert_manager
"""
PRIVATE, PUBLIC, NETWORK = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2, 3))
NEUTRON = {
    "subnets": [
        {"id": PRIVATE, "name": "private-subnet", "cidr": "192.0.2.0/24"},
        {"id": PUBLIC, "name": "public-subnet", "cidr": "198.51.100.0/24"},
    ],
    "networks": [{"id": NETWORK, "name": "public"}],
}


def use_one_certificate(folder):
    """Octavia would make an RSA key for each amphora, though nothing here speaks TLS."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from octavia.certificates.generator.local import LocalCertGenerator

    key, name, now = Ed25519PrivateKey.generate(), x509.Name([]), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem = builder.sign(key, None).public_bytes(serialization.Encoding.PEM)
    (folder / "ca.pem").write_bytes(pem)
    pair = SimpleNamespace(certificate=pem, private_key=b"")
    LocalCertGenerator.generate_cert_key_pair = lambda *_, **__: pair


def avoid_subqueries():
    """Building them is the larger part of a request. Call it before importing Octavia."""
    from sqlalchemy import orm

    relationship = orm.relationship

    def without_tags(*args, lazy="select", **kwargs):
        # Only tags are loaded by subquery unasked, and the driver sets none.
        return relationship(*args, lazy="noload" if lazy == "subquery" else lazy, **kwargs)

    orm.relationship, orm.subqueryload = without_tags, orm.selectinload


def start_octavia(folder):
    """Start the worker, and return the API."""
    import oslo_messaging
    import sqlalchemy
    from octavia.api import app
    from octavia.common import constants, rpc
    from octavia.network.drivers.noop_driver import driver as network

    # Left alone, every Octavia on the machine would share one file.
    network.create_engine = lambda _: sqlalchemy.create_engine(f"sqlite:///{folder}/network.db")
    (folder / "octavia.conf").write_text(CONFIG.format(folder=folder))
    api = app.setup_app(argv=["octavia", "--config-file", str(folder / "octavia.conf")])
    create_tables()
    from octavia.controller.queue.v2 import endpoints

    target = oslo_messaging.Target(topic=constants.TOPIC_AMPHORA_V2, server="test")
    rpc.get_server(target, [endpoints.Endpoints()]).start()
    return api


def create_tables():
    """Octavia's migrations do not run on SQLite."""
    from octavia.common import constants as c
    from octavia.db import api, base_models, models

    with contextlib.closing(sqlite3.connect(api.get_engine().url.database)) as db:
        db.execute("PRAGMA journal_mode = WAL")  # readers and the worker need not take turns
    base_models.BASE.metadata.create_all(api.get_engine())
    seeds = {
        models.ProvisioningStatus: c.SUPPORTED_PROVISIONING_STATUSES,
        models.OperatingStatus: c.SUPPORTED_OPERATING_STATUSES,
        models.HealthMonitorType: c.SUPPORTED_HEALTH_MONITOR_TYPES,
        models.Algorithm: c.SUPPORTED_LB_ALGORITHMS,
        models.Protocol: c.SUPPORTED_PROTOCOLS,
        models.SessionPersistenceType: c.SUPPORTED_SP_TYPES,
        models.AmphoraRoles: c.SUPPORTED_AMPHORA_ROLES,
        models.LBTopology: c.SUPPORTED_LB_TOPOLOGIES,
        models.VRRPAuthMethod: c.SUPPORTED_VRRP_AUTH,
        models.ClientAuthenticationMode: c.SUPPORTED_CLIENT_AUTH_MODES,
    }
    with api.session().begin() as session:
        session.add_all(model(name=name) for model, names in seeds.items() for name in set(names))


class Front:
    """Each fault is {"on": a pattern for "METHOD path", "do": ..., "skip": n, "times": n}.

    `do` is an HTTP status to refuse with; `lose`, to carry the request out and answer 504;
    or `break`, to have the worker's flow for it fail.
    """

    def __init__(self, api):
        self.api, self.faults, self.for_worker = api, [], None

    def sabotage(self, method):
        def sabotaged(*args, **kwargs):
            what, self.for_worker = self.for_worker, None
            if what == "break":
                raise RuntimeError("injected failure")
            return method(*args, **kwargs)

        return sabotaged

    def __call__(self, environ, start):
        def answer(status, body):
            start(f"{status} Answer", [("Content-Type", "application/json")])
            return [json.dumps(body).encode()]

        path = environ["PATH_INFO"]
        if path == "/faults":
            unused = [f for f in self.faults if f["times"] > 0] + [self.for_worker]
            self.faults = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
            self.for_worker = None
            return answer(200, list(filter(None, unused)))
        if path.startswith("/network"):
            return answer(*neutron(path, environ))
        what = self._fault(f"{environ['REQUEST_METHOD']} {path}")
        if what == "break":
            self.for_worker = what
        elif what == "lose":
            list(self.api(environ, lambda *_: None))
            return answer(504, {"faultstring": "injected loss"})
        elif what:
            return answer(what, {"faultstring": "injected refusal"})
        return self.api(environ, start)

    def _fault(self, request):
        for fault in self.faults:
            if fault["times"] > 0 and re.search(fault["on"], request):
                fault["skip"] -= 1
                if fault["skip"] < 0:
                    fault["times"] -= 1
                    return fault["do"]
        return None


def neutron(path, environ):
    kind, _, wanted = path.partition("/v2.0/")[2].partition("/")
    if not kind:
        link = {"rel": "self", "href": f"http://{environ['HTTP_HOST']}/network/v2.0/"}
        return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
    if not wanted:
        names = parse_qs(environ["QUERY_STRING"])["name"]
        return 200, {kind: [item for item in NEUTRON[kind] if item["name"] in names]}
    found = [item for item in NEUTRON[kind] if item["id"] == wanted]
    return (200, {kind[:-1]: found[0]}) if found else (404, {"NeutronError": {"message": "none"}})


class _Quiet(WSGIRequestHandler):
    def log_message(self, *args):
        pass


def _never_connect(event, args):
    if event in ("socket.connect", "socket.sendto"):
        raise PermissionError(f"this server makes no connections, so not to {args[1]}")


def main(folder, port):
    sys.addaudithook(_never_connect)
    gc.disable()  # it lives for minutes, and collecting takes much of its time
    avoid_subqueries()
    use_one_certificate(folder)
    front = Front(start_octavia(folder))
    from octavia.amphorae.drivers.noop_driver.driver import NoopManager as Amphorae
    from octavia.api.drivers.amphora_driver.v2.driver import AMPHORA_SUPPORTED_LB_ALGORITHMS
    from octavia.compute.drivers.noop_driver.driver import NoopManager as Compute
    from octavia.network.drivers.noop_driver.driver import NoopManager as Network

    AMPHORA_SUPPORTED_LB_ALGORITHMS.append("SOURCE_IP_PORT")  # as the OVN provider has
    for owner, name in ((Amphorae, "update"), (Compute, "build"), (Network, "deallocate_vip")):
        setattr(owner, name, front.sabotage(getattr(owner, name)))
    make_server("127.0.0.1", port, front, handler_class=_Quiet).serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
