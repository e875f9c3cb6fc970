"""This helper reports how headless Chromium lays out a page."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)
# The report allows no script, so it is put in a frame, and a script in the outer page inspects it.
FRAME = """<!doctype html><meta charset="utf-8"><pre></pre><script>
function look(frame) {
  const page = frame.contentDocument, all = (query, root = page) => [...root.querySelectorAll(query)];
  const within = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1
    && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    tags: [...new Set(all("*").map(element => element.localName))],
    rows: Object.fromEntries(all("section").map(section =>
      [section.id, all("tr", section).map(row => [...row.cells].map(cell => cell.innerText))])),
    marks: Object.fromEntries(all("section:has(svg)").map(section =>
      [section.id, all("g, polyline", section).map(mark => mark.textContent.trim())])),
    clipped: all("svg *:not(title)").filter(part => part.getBBox().width
      && !within(part.getBoundingClientRect(), part.ownerSVGElement.getBoundingClientRect())).length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  });
}</script><iframe src="%s" width="%d" height="800" onload="look(this)"></iframe>"""


def open_in_browser(page, *, width=1200):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    frame = page.with_name("frame.html")
    frame.write_text(FRAME % (page.name, width))
    command = [chromium, *FLAGS.split(), f"--user-data-dir={page.with_name('profile')}", frame.as_uri()]
    if os.geteuid() == 0:  # As root, Chromium refuses to start with its sandbox.
        command.append("--no-sandbox")
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
