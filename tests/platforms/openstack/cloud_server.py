"""A small real OpenStack on loopback: Keystone, Placement, nova-api, conductor, scheduler, and
compute services with a fake driver. Glance and Neutron are a few canned answers.

    python -P tests/platforms/openstack/cloud_server.py FOLDER --computes 6

It writes FOLDER/clouds.yaml (cloud `test`) and prints READY. It ends when its input closes.
Boot with networks="none" and the image IMAGE. Files in FOLDER steer it:

- while `hold` exists, no migration ends;
- while `fail-SERVER_UUID` exists, that server's live migration is rolled back;
- while `cell-down` exists, the cell's database fails.

All of Nova is in one process, because `fake:/` RPC works only there.
"""

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import signal
import socketserver
import sys
import threading
import time
import traceback
import wsgiref.simple_server as simple
from pathlib import Path

import sqlalchemy

IMAGE = "11111111-1111-4111-8111-111111111111"
SYNC_INTERVAL = 10


class Server(socketserver.ThreadingMixIn, simple.WSGIServer):
    """It has its port from the start, and requests wait there until it serves."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Quiet)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def serve(self, application):
        self.set_app(application)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Quiet(simple.WSGIRequestHandler):
    def log_message(self, *_):
        pass


def fork(work, *args):
    process = multiprocessing.get_context("fork").Process(target=work, args=args)
    process.start()
    return process


def run_service(name, servers, folder, auth_url):
    """Keystone or Placement, until the cloud's process ends."""
    server = servers.pop(name)
    for other in servers.values():
        other.server_close()
    log = (folder / f"{name}.log").open("w")
    for stream in (1, 2):
        os.dup2(log.fileno(), stream)
    if name == "keystone":
        manage = importlib.import_module("keystone.cmd.cli").main
        for words in (
            "db_sync",
            f"fernet_setup --keystone-user {os.getuid()} --keystone-group {os.getgid()}",
            f"bootstrap --bootstrap-password loopback --bootstrap-public-url {auth_url}",
        ):
            argv = ["keystone-manage", "--config-file", f"{folder}/keystone.conf", *words.split()]
            (command := fork(manage, argv)).join()
            assert command.exitcode == 0, f"keystone-manage {words} failed"
    application, turn = importlib.import_module(f"{name}.wsgi.api").application, threading.Lock()

    def one_at_a_time(environ, respond):
        """After a conflict, Placement opens a second transaction, which SQLite would lock out."""
        with turn:
            return application(environ, respond)

    server.serve(one_at_a_time)
    multiprocessing.parent_process().join()
    os._exit(0)


def canned(environ, respond):
    """Glance and Neutron, as far as a server without ports needs them."""
    path = environ["PATH_INFO"]
    image = {
        "id": IMAGE,
        "name": "cirros",
        "status": "active",
        "size": 1,
        "min_ram": 0,
        "min_disk": 0,
        "disk_format": "raw",
        "container_format": "bare",
        "visibility": "public",
    }
    if "/schemas/" in path:  # Nova takes a field that the schema omits for a custom property
        body = {"name": "image", "properties": {key: {} for key in image}}
    elif "/images/" in path:
        body = image
    elif path.strip("/") in ("", "v2", "v2.0"):
        base = f"http://{environ['HTTP_HOST']}"
        body = {
            "versions": [
                {
                    "id": "v2.0",
                    "status": "CURRENT",
                    "links": [{"rel": "self", "href": f"{base}/v2.0"}],
                }
            ]
        }
    else:
        body = {path.rpartition("/")[2].replace("-", "_"): []}
    respond("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


def make_driver(folder, computes):
    from nova.virt import fake

    def wait():
        while (folder / "hold").exists():
            time.sleep(0.1)

    class Driver(fake.PredictableNodeUUIDDriver):
        vcpus, memory_mb, local_gb = 32, 65536, 1000

        def get_nodenames_by_uuid(self, refresh=False):
            return {self.get_available_resource(n)["uuid"]: n for n in self._nodes}

        def live_migration(self, context, instance, dest, post, recover, block=False, data=None):
            wait()
            if (folder / f"fail-{instance.uuid}").exists():
                return recover(context, instance, dest, data)
            # Of all periodic tasks only this one runs, and only when it has something to mend.
            sync = computes[instance.host].manager._sync_scheduler_instance_info
            post(context, instance, dest, block, data)
            threading.Timer(SYNC_INTERVAL, sync, [context.elevated()]).start()

        def migrate_disk_and_power_off(self, *args, **more):
            wait()
            return super().migrate_disk_and_power_off(*args, **more)

        def post_live_migration(self, context, instance, block_device_info, migrate_data=None):
            self.destroy(context, instance, None, block_device_info)

    fake.LoopbackDriver = Driver  # Nova loads drivers only from under nova.virt


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--computes", type=int, default=4)
    parser.add_argument("--page", type=int, default=1000, help="the longest list that Nova gives")
    given = parser.parse_args()
    del sys.argv[1:]
    folder = given.folder
    folder.mkdir(parents=True)
    servers = {name: Server() for name in ("keystone", "placement", "nova", "canned")}
    url = {name: server.url for name, server in servers.items()}
    for name in [name for name in os.environ if name.startswith("OS_")]:
        del os.environ[name]
    os.environ.update(
        {f"OS_{s}_CONFIG_DIR": str(folder) for s in ("KEYSTONE", "PLACEMENT", "NOVA")}
    )

    def database(name):
        with sqlalchemy.create_engine(f"sqlite:///{folder}/{name}.db").connect() as db:
            db.exec_driver_sql("pragma journal_mode = wal")
        return f"sqlite:///{folder}/{name}.db?timeout=60"

    db = {name: database(name) for name in ("keystone", "placement", "api", "cell0", "cell1")}
    login = {
        "auth_url": url["keystone"] + "/v3",
        "username": "admin",
        "password": "loopback",
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
    }
    auth = "auth_type = password\n" + "".join(f"{key} = {value}\n" for key, value in login.items())
    token = f"[keystone_authtoken]\n{auth}interface = public\n"
    token += f"www_authenticate_uri = {login['auth_url']}\n"
    (folder / "keystone.conf").write_text(
        f"[DEFAULT]\ntransport_url = fake:/\n"
        f"[database]\nconnection = {db['keystone']}\n[identity]\npassword_hash_rounds = 4\n"
        f"[token]\nexpiration = 86400\n[cache]\nbackend = dogpile.cache.memory\n"
        f"[fernet_tokens]\nkey_repository = {folder}/keys\n"
        f"[fernet_receipts]\nkey_repository = {folder}/keys\n"
    )
    (folder / "placement.conf").write_text(
        f"[placement_database]\nconnection = {db['placement']}\nsync_on_startup = true\n{token}"
    )
    (folder / "api-paste.ini").write_text(Path(sys.prefix, "etc/nova/api-paste.ini").read_text())
    (folder / "nova.conf").write_text(f"""
[DEFAULT]
transport_url = fake:/
my_ip = 127.0.0.1
host = controller
state_path = {folder}
log_file = {folder}/nova.log
compute_driver = fake.LoopbackDriver
periodic_enable = false
report_interval = 60
service_down_time = 600
[api]
max_limit = {given.page}
response_validation = ignore
[oslo_concurrency]
lock_path = {folder}
[database]
connection = {db["cell1"]}
[api_database]
connection = {db["api"]}
[oslo_messaging_notifications]
driver = noop
[vnc]
enabled = false
[quota]
driver = nova.quota.NoopQuotaDriver
[glance]
endpoint_override = {url["canned"]}
[neutron]
{auth}endpoint_override = {url["canned"]}
[placement]
{auth}{token}""")
    (folder / "clouds.yaml").write_text(json.dumps({"clouds": {"test": {"auth": login}}}))

    for name in ("keystone", "placement"):
        fork(run_service, name, servers, folder, login["auth_url"])
        servers.pop(name).server_close()  # so that a service that fails refuses connections

    importlib.import_module("nova.monkey_patch").patch(backend="threading")  # before the rest

    from keystoneauth1 import identity, session
    from nova import context, objects, service
    from nova.api.openstack import wsgi_app
    from nova.db import migration

    admin = session.Session(identity.Password(**login))
    for kind, where in (
        ("placement", url["placement"]),
        ("compute", url["nova"] + "/v2.1"),
        ("image", url["canned"]),
        ("network", url["canned"]),
    ):
        made = admin.post(
            login["auth_url"] + "/services", json={"service": {"type": kind, "name": kind}}
        )
        endpoint = {"service_id": made.json()["service"]["id"], "interface": "public", "url": where}
        admin.post(login["auth_url"] + "/endpoints", json={"endpoint": endpoint})
    servers["canned"].serve(canned)

    wsgi_app.init_global_data(wsgi_app._get_config_files(), "osapi_compute", "nova-api-os-compute")
    migration.db_sync(database="api")
    ctx = context.get_admin_context()
    for name, uuid, transport in (
        ("cell0", objects.CellMapping.CELL0_UUID, "none:///"),
        ("cell1", IMAGE, "fake:/"),
    ):
        cell = objects.CellMapping(
            ctx, uuid=uuid, name=name, transport_url=transport, database_connection=db[name]
        )
        cell.create()
        with context.target_cell(ctx, cell) as targeted:
            migration.db_sync(context=targeted)

    make_driver(folder, computes := {})

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "before_cursor_execute", retval=True)
    def before_statement(connection, cursor, sql, values, *_):
        if "cell1" in connection.engine.url.database and (folder / "cell-down").exists():
            raise OSError("the cell's database is down")
        # On SQLite, a read that turns into a write fails at once with "database is locked".
        return "BEGIN IMMEDIATE" if sql == "BEGIN" else sql, values

    for name in ("conductor", "scheduler"):
        service.Service.create(binary=f"nova-{name}", topic=name).start()
    for host in (f"cmp{number + 1}" for number in range(given.computes)):
        computes[host] = service.Service.create(
            host=host, binary="nova-compute", topic="compute", topic_alt="compute-alt"
        )
        computes[host].start()
    importlib.import_module("nova.objects.host_mapping").discover_hosts(ctx)
    servers["nova"].serve(wsgi_app.init_application("osapi_compute", "nova-api-os-compute"))
    gc.freeze()  # or each collection would go through all that Nova has imported
    print("READY", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        main()
    except Exception:
        traceback.print_exc()
    finally:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        os._exit(0)  # Nova's threads would keep the process alive
