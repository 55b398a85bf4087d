"""Keep a guest's autostart through a move, which libvirt drops.

The target cannot be told until the guest is there, and we may be dead by then. So a note in the
guest's definition travels with it, and whoever next reads the guest on that host acts on it.
"""

from xml.etree.ElementTree import Element, tostring

import libvirt

_NAMESPACE = "urn:placement-sched:autostart"


def note(domain: libvirt.virDomain, target: str | None) -> None:
    """Say that it is to start with the host `target`. None takes the note away."""
    xml = target and tostring(Element("autostart", host=target), encoding="unicode")
    kind, scope = libvirt.VIR_DOMAIN_METADATA_ELEMENT, libvirt.VIR_DOMAIN_AFFECT_CONFIG
    domain.setMetadata(kind, xml, "placement", _NAMESPACE, scope)


def restore(domain: libvirt.virDomain, definition: Element, host: str) -> None:
    found = definition.find(f"metadata/{{{_NAMESPACE}}}autostart")
    if found is not None and found.get("host") == host:
        domain.setAutostart(1)
        note(domain, None)
