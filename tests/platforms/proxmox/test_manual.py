"""The manual's steps for a node's shell and for systemd, which its console blocks cannot run."""

import os
import queue
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import requests

from tests.platforms.proxmox.rows import storage_row
from tests.services import missing
from tests.services.proxmox import TOKEN_ID, TOKEN_SECRET
from tests.services.service import TOKEN, eventually

ROOT = Path(__file__).parents[3]


@pytest.fixture
def receiver():
    """An Apprise URL on loopback, and the messages that reach it."""
    messages = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}", messages
        server.shutdown()


@pytest.mark.slow
def test_the_unattended_set_up_works_as_written(
    proxmox, pve, proxmox_certificate, receiver, tmp_path
):
    """Only addresses, secrets and folders differ from the page, and systemd is left out."""
    pve.storages += [storage_row("zfs", node, 0, 100, 99, plugintype="zfspool") for node in "ab"]
    pve.add_guest("vm:100", "a", ha=True, config={"scsi0": "zfs:vm-100-disk-0,size=8G"})
    pve.replicate("vm:100", "b", fail_count=900)
    page, unit = (
        (ROOT / name).read_text().replace("/etc/placement-sched", str(tmp_path))
        for name in ("docs/proxmox/unattended.md", "etc/placement-sched.service")
    )
    for name, text in re.findall(r"<!-- file: (\S+) -->\n```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    shutil.copy(proxmox_certificate, tmp_path / "pve-root-ca.pem")
    ours = {
        "CLUSTER": proxmox.url,
        "PROXMOX_TOKEN_ID": TOKEN_ID,
        "PROXMOX_TOKEN_SECRET": TOKEN_SECRET,
        "PLACEMENT_SCHED_TOKEN": TOKEN,
        "OS_PLACEMENT_SCHED_SERVICE__NOTIFY": receiver[0],
    }
    environment = {name: ours[name] for name in re.findall(r"^([A-Z_]+)=", page, re.MULTILINE)}
    environment["EXECUTE"] = re.search(r"`EXECUTE=(\S+)`", page)[1]
    environment |= {"STATE_DIRECTORY": tmp_path, "PATH": os.environ["PATH"], "HOME": tmp_path}
    start = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1]
    start = start.replace("/opt/placement-sched/bin", str(Path(sys.executable).parent))
    command = ["sh", "-c", f"exec {start} --listen 127.0.0.1:0"]
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen(command, env=environment, stderr=output) as process,
    ):
        try:
            eventually(lambda: "http://" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            assert "vm:100" in receiver[1].get(timeout=60)
            url = re.search(r"http://127\.0\.0\.1:\d+", log.read_text())[0]
            assert requests.get(url, auth=("anyone", TOKEN), timeout=60).status_code == 200
            metrics = requests.get(f"{url}/metrics", auth=("anyone", TOKEN), timeout=60).text
        finally:
            process.terminate()
    assert process.returncode == 0, log.read_text()
    assert 'storage_used_ratio{host="b",storage="zfs"} 0.99' in metrics
    assert "stale_replicas 1.0" in metrics


def test_the_patch_script_keeps_a_changed_file_without_asking(tmp_path):
    """The real dpkg upgrades a made-up package in a folder, with the script's options."""
    if not shutil.which("dpkg"):
        missing("dpkg is not installed")
    page = (ROOT / "docs/proxmox/patching.md").read_text()
    root, package = tmp_path / "root", tmp_path / "package"
    for folder in (root / "var/lib/dpkg/updates", package / "DEBIAN", package / "etc"):
        folder.mkdir(parents=True)
    (package / "DEBIAN").chmod(0o755)
    (package / "DEBIAN/conffiles").write_text("/etc/demo.conf\n")

    def install(version, *options):
        (package / "etc/demo.conf").write_text(f"as shipped in {version}")
        (package / "DEBIAN/control").write_text(
            f"Package: demo\nVersion: {version}\nArchitecture: all\nMaintainer: x\nDescription: x\n"
        )
        quietly = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "capture_output": True}
        subprocess.run(["dpkg-deb", "-Znone", "-b", package, "demo.deb"], check=True, **quietly)
        dpkg = ["dpkg", f"--root={root}", "--log=log", "--force-not-root,bad-path,unsafe-io"]
        dpkg.append("--refuse-confold,confnew,confdef")  # whatever this machine's dpkg.cfg says
        return subprocess.run([*dpkg, *options, "-i", "demo.deb"], **quietly).returncode

    assert install(1) == 0
    (root / "etc/demo.conf").write_text("ours")
    assert install(2, *re.findall(r"Dpkg::Options::=(\S+)", page)) == 0
    assert (root / "etc/demo.conf").read_text() == "ours"
    assert install(3) != 0
