"""The Terraform and Ansible examples and the systemd unit, with the real programs.

`.ci/deployment` installs those and runs this file; a plain `pytest` leaves it out.
"""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import Cluster, save_cluster
from placement_sched.testing import make_host
from tests.services import missing
from tests.services.service import TOKEN, eventually

ROOT = Path(__file__).parents[2]


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def run(*command, **options):
    environment = os.environ | {"PLACEMENT_SCHED_TOKEN": TOKEN, "CHECKPOINT_DISABLE": "1"}
    options |= {"env": environment, "stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(command, text=True, **options)
    assert TOKEN not in done.stdout + done.stderr
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.fixture
def file(tmp_path):
    hosts = [make_host("small", memory="6G"), make_host("large", memory="64G")]
    save_cluster(Cluster(hosts), tmp_path / "c.json")
    return tmp_path / "c.json"


def test_terraform_gets_one_node_however_often_it_asks(serve, file, tmp_path):
    service, folder = serve(file), shutil.copytree(ROOT / "examples/terraform", tmp_path / "tf")
    terraform = program("terraform")
    plugins = Path(terraform).parents[1] / "plugins"  # where conda-forge puts the provider
    assert run(terraform, "init", f"-plugin-dir={plugins}", cwd=folder)[0] == 0

    def apply(*values):
        flags = [f"-var={value}" for value in (f"service={service.url}", *values)]
        return run(terraform, "apply", "-auto-approve", "-no-color", *flags, cwd=folder)

    for _ in range(2):
        code, said = apply("vmid=200")
        assert (code, 'node = "large"' in said) == (0, True), said
    assert TOKEN not in (folder / "terraform.tfstate").read_text()
    code, said = apply("vmid=201", "memory_mib=99000")
    assert (code, "needs 96.68 GiB memory" in said) == (1, True), said
    assert service.hosts_of() == {"vm:200": "large"}
    service.call("POST", "/v1/placements/vm:200/confirm")
    code, said = apply("vmid=200", "memory_mib=8192")
    assert (code, 'node = "large"' in said) == (0, True), said


def test_ansible_claims_room_and_gives_it_back_if_the_vm_cannot_be_made(serve, file, tmp_path):
    service, playbook = serve(file), ROOT / "examples/ansible/place.yml"

    def play(book, values):
        return run(
            program("ansible-playbook"), "-vvv", book, "-e", f"service={service.url} {values}"
        )

    code, said = play(playbook, "vmid=200")
    assert (code, "create vm:200 on large" in said) == (0, True), said
    code, said = play(playbook, "vmid=201 memory_mib=99000")
    assert (code, "needs 96.68 GiB memory" in said) == (2, True), said
    failing = tmp_path / "failing.yml"
    failing.write_text(playbook.read_text().replace("builtin.debug", "builtin.fail"))
    code, said = play(failing, "vmid=202")
    assert (code, "vm:202 could not be created" in said) == (2, True), said
    assert service.hosts_of() == {"vm:200": "large"}
    service.call("POST", "/v1/placements/vm:200/confirm")
    code, said = play(playbook, "vmid=200 memory_mib=8192")
    assert (code, "has the node large" in said, "create vm" in said) == (0, True, False), said


def test_systemd_accepts_the_unit_and_its_command_starts_reloads_and_stops(file, tmp_path):
    """systemd only reads the unit. Its command is run here, without the unit's sandbox."""
    text = (ROOT / "etc/placement-sched.service").read_text()
    text = text.replace("/opt/placement-sched/bin", str(Path(sys.executable).parent))
    text = text.replace("/etc/placement-sched", str(tmp_path))
    (unit := tmp_path / "placement-sched.service").write_text(text)
    code, said = run(program("systemd-analyze"), "verify", unit)
    assert (code, unit.name in said) == (0, False), said

    start = next(line for line in text.splitlines() if line.startswith("ExecStart="))
    command = ["sh", "-c", f"exec {start.partition('=')[2]} --listen 127.0.0.1:0"]
    given = {"CLUSTER": file, "PLACEMENT_SCHED_TOKEN": TOKEN, "STATE_DIRECTORY": tmp_path}
    with (
        (log := tmp_path / "log").open("w") as output,
        subprocess.Popen(command, env=os.environ | given, stderr=output) as process,
    ):
        try:
            eventually(lambda: "and advising" in log.read_text())
            process.send_signal(signal.SIGHUP)
            eventually(lambda: "reloaded" in log.read_text())
        finally:
            process.terminate()
    assert (process.returncode, len(list(tmp_path.glob("*.db")))) == (0, 1), log.read_text()
