"""Headless Chromium, driven over its DevTools pipe."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.services import eventually, missing

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--hide-scrollbars",
]
KEYS = {"Tab": (9, ""), "Enter": (13, "\r"), "ArrowDown": (40, "")}


class Browser:
    """One tab. `events` holds what it has reported since the last `open`."""

    def __init__(self, program, profile):
        sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [program, *FLAGS, *sandbox, f"--user-data-dir={profile}", "about:blank"]
        # Chromium reads commands from descriptor 3, and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._unread, self._count, self._session, self.events = b"", 0, {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def call(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._count:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def open(self, place, *, scheme="light", width=1280, height=800, scripts=True):
        """Go to a URL, or a file's path."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        wish = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[wish])
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.events.clear()
        self.call(
            "Page.navigate", url=place.resolve().as_uri() if isinstance(place, Path) else place
        )
        while not self.heard("Page.loadEventFired"):
            self._receive()

    def heard(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, expression):
        """Return its value once that is true. A page that is being left may not answer."""

        def value():
            with contextlib.suppress(AssertionError):
                return self.evaluate(f"document.readyState == 'complete' && ({expression})")

        return eventually(value)

    def text(self, selector):
        return " ".join(self.evaluate(f"document.querySelector({selector!r}).innerText").split())

    def wait_for_text(self, selector, words):
        self.wait_for(f"document.querySelector({selector!r})?.innerText.includes({words!r})")

    def click(self, selector):
        """Click with the mouse, where the element is. Whatever lies over it gets the click."""
        box = self.evaluate(
            f"(e => (e.scrollIntoView({{block: 'center'}}), e.getClientRects()[0].toJSON()))"
            f"(document.querySelector({selector!r}))"
        )
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def press(self, key):
        code, text = KEYS[key]
        for kind, typed in (("keyDown", text), ("keyUp", "")):
            event = {"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": typed}
            self.call("Input.dispatchKeyEvent", **event)

    def tab_to(self, selector):
        for _ in range(300):
            if self.evaluate(f"document.activeElement.matches({selector!r})"):
                return
            self.press("Tab")
        pytest.fail(f"the Tab key never reaches {selector}")

    def type(self, selector, text):
        self.click(selector)
        self.evaluate("document.activeElement.select()")
        self.call("Input.insertText", text=text)

    def close(self):
        self._process.stdin.close()  # which Chromium takes as the order to quit
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process.stdout.close()


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, filter(None, names))), None)
    if program is None:
        missing("chromium is not installed")
    running = Browser(program, tmp_path_factory.mktemp("chromium"))
    yield running
    running.close()
