import json

import pytest

from placement_sched import load_cluster


@pytest.fixture
def folder(tmp_path):
    """Write rows, and files such as `rules_cfg="..."`, into a folder."""

    def write(rows, **files):
        path = tmp_path / "pve"
        path.mkdir(exist_ok=True)
        for name, content in (files | {"resources.json": rows}).items():
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            (path / name.replace("_cfg", ".cfg")).write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def read(folder):
    return lambda rows, **files: load_cluster(folder(rows, **files))


@pytest.fixture
def pve(proxmox):
    """The stand-in's model, with nodes a, b and c."""
    proxmox.model.add_nodes("a", "b", "c")
    return proxmox.model


@pytest.fixture
def copying(configured):
    """A configuration under which local disks may be copied."""
    return lambda **more: configured("placement_sched_proxmox", copy_local_disks=True, **more)
