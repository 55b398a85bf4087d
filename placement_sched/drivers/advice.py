"""Recognise a file that is not a cluster, and say what to do with it instead."""

import re
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.platforms.proxmox.inventory import FULL_DUMP
from placement_sched.support.textfile import StrPath, read_text

_OWN_DOCUMENT = (
    "write a cluster document from it, such as: "
    "hosts: [{name: node1, capacity: {cpu: 16, memory: 64G}}]"
)
_PVESH = f"a listing from Proxmox; save JSON instead, with: {FULL_DUMP}"
# Words among a file's keys or column titles, and what they show. `a+b` needs both.
_KINDS = (
    (
        "hypervisor+hostname hypervisors hypervisor_hostname resource_providers uuid+generation "
        "networks+id binary+zone allocations inventories",
        "a listing from OpenStack; read the cloud itself, by giving placement://CLOUD "
        "with its name in clouds.yaml",
    ),
    (
        "pools capabilities total_capacity_gb free_capacity_gb backend backends",
        "a list of storage pools; 'placement-sched volume pools' reads those, as JSON or YAML",
    ),
    ("moves", "a plan; give the cluster first, as in: placement-sched apply CLUSTER PLAN"),
    ("apiversion roles+age", f"a listing from Kubernetes, which we do not read; {_OWN_DOCUMENT}"),
    ("vmid maxmem maxcpu", _PVESH),
)
_PROXMOX_SECTION = re.compile(r"(node-affinity|resource-affinity|group|vm|ct): *\S+\n[ \t]+\w+ ")
_INI_SECTION = re.compile(r"\[[\w.:-]+\]\s*(\n|$)")
_COMMENTS = re.compile(r"(\s*[#;].*\n)*\s*")


def advice_on(path: StrPath) -> str | None:
    """Return what the file seems to be, or None if it was meant as a document or a dump."""
    try:
        text = read_text(path)[:4096]
    except InvalidInput:
        return None
    try:
        data = read_data(path).data
    except InvalidInput:
        data = None
    body = _COMMENTS.sub("", text, count=1)
    if isinstance(data, dict | list) and not _PROXMOX_SECTION.match(body):
        return _on_data(data)
    return _on_text(body)


def _on_data(data: Any) -> str | None:
    rows = data.get("data", data) if isinstance(data, dict) else data
    first = rows[0] if isinstance(rows, list) and rows else rows
    keys = {key.lower() for key in first} if isinstance(first, dict) else set()
    if isinstance(rows, list):
        ours = "type" in keys or (isinstance(first, dict) and "/" in str(first.get("id")))
        if ours or not rows:
            return None
    elif rows is not data or ("moves" not in keys and keys & {"hosts", "resources", "rules"}):
        return None
    found = _by_words({word for key in keys for word in (key, *key.split())})
    if found is None and isinstance(data, list):
        return f"a list that we do not read; {_OWN_DOCUMENT}"
    return found


def _on_text(text: str) -> str | None:
    if _INI_SECTION.match(text):
        return "an ini file; give it with --config-file"
    if _PROXMOX_SECTION.match(text):
        return "one of Proxmox's HA files; give the folder that holds it and resources.json"
    lines = [line for line in text.split("\n")[:5] if re.search(r"\w", line)]
    if not lines or re.match(r"""\s*([\[{`]|---|- |["']?[\w.-]+["']?:(\s|$))""", text):
        return None  # JSON or YAML with a mistake in it, which its own error locates
    if re.search(r"^\s*[\[{]", text[:500], re.MULTILINE):
        return None  # JSON under a comment or a shell's prompt
    if not any(re.search(r"[,;\t|│]|\S {2,}\S|^[A-Z ()-]{12,}$", line) for line in lines):
        return None
    found = _by_words(set(re.findall(r"\w+", " ".join(lines[:2]).lower())))
    # Only pvesh draws its tables with these lines.
    return found or (_PVESH if text[0] == "┌" else f"a table that we do not read; {_OWN_DOCUMENT}")


def _by_words(words: set[str]) -> str | None:
    for signs, what in _KINDS:
        if any(words.issuperset(sign.split("+")) for sign in signs.split()):
            return what
    return None
