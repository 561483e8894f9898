import base64
import json
import os
import queue
import shutil
import subprocess
import threading

import pytest

QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars"
)


class Browser:
    """Headless Chromium, driven over its DevTools pipe, so that no port is opened."""

    def __init__(self, program, profile):
        flags = [*QUIET.split(), "--remote-debugging-pipe", f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads commands on descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.messages, self.events, self.session, self.count = queue.Queue(), [], {}, 0
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        pending = b""
        while chunk := self.process.stdout.read1():
            *whole, pending = (pending + chunk).split(b"\0")
            for message in whole:
                self.messages.put(json.loads(message))
        self.messages.put(None)

    def _wait(self, wanted):
        while (message := self.messages.get(timeout=120)) is not None:
            if wanted(message):
                return message
            self.events.append(message)
        raise RuntimeError("Chromium stopped.")

    def send(self, method, **params):
        self.count += 1
        command = {"id": self.count, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        answer = self._wait(lambda message: message.get("id") == self.count)
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path, width=1200):
        if not self.session:
            target = self.send("Target.createTarget", url="about:blank")
            self.session = self.send("Target.attachToTarget", flatten=True, **target)
            for domain in ("Page", "Runtime", "Log", "Network"):
                self.send(f"{domain}.enable")
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        if not self.seen("Page.loadEventFired"):
            self._wait(lambda message: message.get("method") == "Page.loadEventFired")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def box(self, selector):
        """Scroll an element into view, and give its place in the window."""
        element = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{element}.scrollIntoView({{block: 'center'}})")
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def click(self, selector, across=0.5):
        box = self.box(selector)
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def screenshot(self, selector):
        box = self.box(selector)
        top = box["y"] + self.evaluate("scrollY")
        clip = {"x": box["x"], "y": top, "width": box["width"], "height": box["height"], "scale": 1}
        shot = self.send("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def close(self):
        # It quits when its pipe closes.
        self.process.stdin.close()
        try:
            self.process.wait(timeout=30)
        finally:
            self.process.kill()


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None or os.name != "posix":
        pytest.skip("the browser tests need chromium on PATH, on Linux or macOS")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()
