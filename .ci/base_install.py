"""Check an install that has no extras. Run it beside a copy of `examples/`."""

import contextlib
import importlib
import io
import json
import subprocess
import sys
from importlib import resources
from pathlib import Path

from placement_sched.cli.main import main


def run(*arguments: str) -> tuple[int, str]:
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        return main(arguments), output.getvalue()


command = [Path(sys.executable).with_name("placement-sched"), "place", "examples/cluster.yaml"]
answer = subprocess.check_output([*command, "--memory=4G", "--count=3", "--format=json"])
assert len(json.loads(answer)["placements"]) == 3
assert resources.files("placement_sched").joinpath("py.typed").is_file()

for name in ("planning", "storage", "reservations", "groups", "proxmox", "stores", "control"):
    importlib.import_module(f"placement_sched.{name}")
for arguments in (["plugins"], ["report", "examples/proxmox", "--output", "report.html"]):
    code, output = run(*arguments)
    assert code == 0, output

for source, extra in (
    ("sqlite:///state.db", "sql"),
    ("mysql+pymysql://127.0.0.1:1/state", "mysql"),
    ("postgresql+psycopg://127.0.0.1:1/state", "postgresql"),
    ("proxmox://127.0.0.1:1", "proxmox"),
    ("placement://none", "placement"),
    ("openstack://none", "openstack"),
    ("libvirt://none", "libvirt"),
):
    code, output = run("show", source)
    assert code == 2 and f"placement-sched[{extra}]" in output, (source, output)

code, output = run("serve", "examples/cluster.yaml")
assert code == 2 and "placement-sched[service]" in output, output
