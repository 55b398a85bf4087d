"""Real libvirt hosts with real QEMU guests, on this machine, reached through Unix sockets only.

They need Debian's libvirt-daemon, libvirt-daemon-driver-qemu and qemu-system-x86, and the extra
`libvirt`. As root, the daemons run as `nobody`. The guests have no system, disk or network.
"""

import contextlib
import importlib.util
import os
import pwd
import random
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from tests.services import missing

_PATH = "/usr/sbin:/usr/bin:/bin"
_GUEST = """<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
<name>{name}</name><memory unit='MiB'>{memory}</memory><vcpu>1</vcpu>{more}
<os><type arch='x86_64' machine='pc'>hvm</type></os>
<devices><controller type='usb' model='none'/><memballoon model='none'/>{devices}</devices>
</domain>"""
_BALLAST = """<qemu:commandline><qemu:arg value='-device'/>
<qemu:arg value='loader,file={file},addr=0x400000,force-raw=on'/></qemu:commandline>"""


class Hypervisor:
    """One daemon. libvirt will not migrate between equal host names or UUIDs, so it has its own."""

    def __init__(self, home):
        self.home, self.name = home, home.name
        self.socket = home / "run/libvirt/libvirt-sock"
        self.uri = f"qemu+unix:///session?socket={self.socket}"
        for folder in ("run", "cache", "config/libvirt"):
            (home / folder).mkdir(parents=True)
        (home / "config/libvirt/libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        (home / "config/libvirt/qemu.conf").write_text('stdio_handler = "file"\n')
        self._user, self.process = {}, None
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (home, *home.rglob("*")):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

    def start(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            return
        home = self.home
        self.socket.unlink(missing_ok=True)
        folders = {"RUNTIME_DIR": "run", "CONFIG_HOME": "config", "CACHE_HOME": "cache"}
        env = {"PATH": _PATH, "HOME": home} | {f"XDG_{k}": home / v for k, v in folders.items()}
        env["RES_OPTIONS"] = "attempts:0"  # or each call would ask a name server for its own name
        script = f"hostname {self.name}; exec setpriv --inh-caps=-all --ambient-caps=-all libvirtd"
        with (home / "log").open("a") as log:
            self.process = subprocess.Popen(
                ["unshare", "--map-current-user", "--uts", "--keep-caps", "sh", "-c", script],
                env=env,
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._user,
            )

    def stop(self):
        """End the daemon. Its guests run on."""
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def connect(self):
        import libvirt

        while self.process.poll() is None:
            with contextlib.suppress(libvirt.libvirtError):
                if self.socket.exists():
                    return libvirt.open(self.uri)
            time.sleep(0.05)
        raise RuntimeError((self.home / "log").read_text())


class Lab:
    def __init__(self, root):
        self.root = root
        self.hosts = {f"kvm{n}": Hypervisor(root / f"kvm{n}") for n in (1, 2, 3)}
        self.ballast = root / "ballast"
        self.ballast.write_bytes(random.Random(0).randbytes(56 * 2**20))
        self.ballast.chmod(0o644)

    def add(self, name, host="kvm1", *, running=True, slow=False, more="", devices=""):
        """Define a guest. A `slow` one takes a minute to migrate, until `hurry` is called."""
        more += _BALLAST.format(file=self.ballast) if slow else ""
        xml = _GUEST.format(name=name, memory=64 if slow else 32, more=more, devices=devices)
        domain = self.hosts[host].connect().defineXML(xml)
        if running:
            domain.create()
        if slow:
            domain.migrateSetMaxSpeed(1)
        return domain

    def hurry(self, name, host="kvm1"):
        self.domain(name, host).migrateSetMaxSpeed(1000)

    def domain(self, name, host):
        return self.hosts[host].connect().lookupByName(name)

    def whereabouts(self):
        """Ask libvirt itself: {guest: "HOST STATE"}, with every copy of a guest in its entry."""
        found = {}
        for host in self.hosts.values():
            for domain in host.connect().listAllDomains():
                state = {1: "running", 3: "paused", 5: "stopped"}[domain.state()[0]]
                state += "" if domain.isPersistent() else " undefined"
                found.setdefault(domain.name(), []).append(f"{host.name} {state}")
        return {name: ", ".join(copies) for name, copies in found.items()}

    def ini(self, **options):
        uris = ", ".join(host.uri for host in self.hosts.values())
        options = {"uris": uris, "tunnelled": True} | options
        lines = (f"{key} = {value}\n" for key, value in options.items())
        return "[placement_sched_libvirt]\n" + "".join(lines)

    def clear(self):
        import libvirt

        everything = (
            libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
            | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
            | libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
        )
        for host in self.hosts.values():
            host.start()
        for host in self.hosts.values():
            for domain in host.connect().listAllDomains():
                with contextlib.suppress(libvirt.libvirtError):
                    domain.destroy()
                with contextlib.suppress(libvirt.libvirtError):
                    domain.undefineFlags(everything)


@pytest.fixture(scope="session")
def libvirt_daemons():
    """Mark its users `xdist_group("libvirt")`, or each worker starts its own."""
    programs = (shutil.which(name, path=_PATH) for name in ("libvirtd", "qemu-system-x86_64"))
    if not all(programs) or not importlib.util.find_spec("libvirt"):
        missing("libvirtd, QEMU or libvirt-python is not installed")
    importlib.import_module("libvirt").registerErrorHandler(lambda *_: None, None)
    root = Path(tempfile.mkdtemp(prefix="lv", dir="/tmp"))  # a socket's path must be short
    root.chmod(0o755)
    lab = Lab(root)
    try:
        lab.clear()
        for host in lab.hosts.values():
            host.connect().getCapabilities()  # the first call probes QEMU, which takes long
        yield lab
        lab.clear()
    finally:
        for host in lab.hosts.values():
            if host.process:
                host.stop()
        shutil.rmtree(root)


@pytest.fixture
def lab(libvirt_daemons, tmp_path, monkeypatch):
    """Three empty hosts, kvm1 to kvm3, that have never been seen."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    yield libvirt_daemons
    libvirt_daemons.clear()
