"""One click in Chromium moves a real guest."""

import pytest

from tests.service.test_page import SETTLED, signed_in

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("libvirt")]


def test_an_approval_moves_a_real_guest(lab, serve, browser, tmp_path):
    lab.add("web1")
    lab.add("web2")
    (site := tmp_path / "site.yaml").write_text(
        "rules: [{name: apart, type: anti-affinity, resources: [web1, web2]}]"
    )
    service = serve("libvirt://lab", "--approve", "--site", site, ini=lab.ini())
    browser.open(signed_in(service))
    browser.wait_for(f"document.querySelector('#advice .main') && {SETTLED}")
    assert browser.text("h1").startswith("lab")
    [advice] = service.call("GET", "/v1/controller").json()["advice"]
    before, [move] = lab.whereabouts(), advice["moves"]
    assert set(before.values()) == {"kvm1 running"}

    browser.click("#advice .main")
    browser.wait_for_text("#history", "moved")
    assert lab.whereabouts() == before | {move["resource"]: f"{move['target']} running"}
    browser.wait_for_text("#r-apart", "holds")
    browser.open("about:blank")
