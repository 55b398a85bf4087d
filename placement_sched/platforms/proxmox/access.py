"""The address of the API, and the credentials for it."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput
from placement_sched.platforms.proxmox.opts import GROUP
from placement_sched.support.wording import redacted

PORT = 8006
_SCHEMES = ("proxmox://", "https://", "http://")
_TOKEN_ID = re.compile(r"[^\s!=:]+@[^\s!=:@]+![^\s!=:]+")


@dataclass(frozen=True)
class Endpoint:
    # Such as `https://pve1:8006`. It holds no credentials, so it may be shown.
    url: str
    host: str
    user: str | None

    @property
    def is_plain(self) -> bool:
        return self.url.startswith("http://")


@dataclass(frozen=True)
class Login:
    user: str
    token_name: str | None
    secret: str = field(repr=False)


class LoginRefused(Exception):
    """The password was refused, or the account needs a second factor."""


def is_api_url(source: str) -> bool:
    return source.lower().startswith(_SCHEMES)


def parse_urls(url: str) -> list[Endpoint]:
    """`proxmox://[USER@]HOST[:PORT][/PREFIX][,HOST...]`, or the web interface's address bar."""
    if not is_api_url(url):
        raise InvalidInput(f"{redacted(url)}: expected a URL such as proxmox://pve1.example.com")
    scheme, _, rest = url.partition("://")
    # Before parsing: a `/` or `#` in a password would make part of it look like the host.
    if re.search("[:=]", rest.rpartition("@")[0]) or "?" in url:
        raise InvalidInput(
            "a Proxmox URL takes no secret and no query, since other users can see them; "
            f"set PROXMOX_TOKEN_SECRET or PROXMOX_PASSWORD, or use [{GROUP}]"
        )
    parts = map(str.strip, rest.partition("#")[0].split(","))
    return [_endpoint(part if is_api_url(part) else f"{scheme}://{part}") for part in parts]


def _endpoint(url: str) -> Endpoint:
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port or PORT
    except ValueError:
        host = None
    if not host:
        raise InvalidInput(f"{redacted(url)}: expected a host, and at most a port number after it")
    plain = parts.scheme == "http"
    if plain and not _is_loopback(host):
        raise InvalidInput(f"http://{host} would send credentials in clear; use proxmox://{host}")
    address = f"[{host}]" if ":" in host else host
    prefix = parts.path.partition("/api2")[0].rstrip("/")
    user = unquote(parts.username) if parts.username else None
    return Endpoint(f"{'http' if plain else 'https'}://{address}:{port}{prefix}", host, user)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def find_login(endpoint: Endpoint, conf: cfg.ConfigOpts) -> Login:
    """Find the credentials: the URL's user wins over a token, and a token over a password."""

    def setting(name: str) -> str:
        return option(conf, name, GROUP) or os.environ.get(f"PROXMOX_{name.upper()}", "")

    def needed(name: str) -> str:
        if not (value := setting(name)):
            raise InvalidInput(
                f"{endpoint.url}: no credentials: set PROXMOX_{name.upper()}, "
                f"or {name} in [{GROUP}]"
            )
        return value

    who = endpoint.user or setting("token_id") or setting("user") or needed("token_id")
    if "!" not in who and who != setting("token_id"):
        if "@" not in who:
            raise InvalidInput("the Proxmox user needs its realm, as in root@pam or ops@pve")
        return Login(who.strip(), None, needed("password"))
    # Neither is shown: people paste `ID=SECRET` into either.
    if not _TOKEN_ID.fullmatch(who := who.strip()) or not _fits_header(who):
        raise InvalidInput("the Proxmox token id must have the form USER@REALM!NAME")
    if not _fits_header(secret := needed("token_secret").strip()):
        raise InvalidInput("the Proxmox token secret holds a character that no token has")
    user, _, name = who.partition("!")
    return Login(user, name, secret)


def _fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
