"""The outside programs that read a report."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="pdflatex or pdftotext is not installed"
)
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

_PROBE = """<script>
addEventListener("load", async () => {
  const links = [...document.querySelectorAll("a")].map(link => link.getAttribute("href"));
  const cell = document.querySelector("td a");
  cell.click();
  await new Promise(done => setTimeout(done, 100));
  const target = document.querySelector(":target");
  const provenance = target.checkVisibility() ? target.innerText : "";
  document.querySelectorAll("details").forEach(details => details.open = true);
  document.title = JSON.stringify({
    provenance,
    dead_links: links.filter(link => !document.getElementById(link.slice(1))),
    images: [...document.images].map(image => image.naturalWidth),
    outside: [...document.querySelectorAll("[src], link")].filter(e => !(e.src || e.href).startsWith("data:")).length,
    scripts: document.scripts.length - 1,
    overflows: document.documentElement.scrollWidth > innerWidth,
    methods: [...document.querySelectorAll("#table1 tbody th")].map(heading => heading.firstChild.textContent),
  });
});
</script>"""


def typeset(fragments):
    """Compile a paper that inputs the fragments, and return its text."""
    body = "\n".join(rf"\begin{{table}}\input{{{path}}}\end{{table}}\clearpage" for path in fragments)
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx,amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"], capture_output=True)
    log = Path("paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert not re.findall("Missing character.*|Overfull.*|Float too large.*", log)
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], encoding="utf-8")


def browse(page):
    """Open a copy of the page alone in a folder, click its first number, and return what the browser then sees."""
    copy = Path("alone.html").resolve()
    copy.write_text(page.read_text(encoding="utf-8") + _PROBE, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync enable-logging=stderr window-size=1280,900 virtual-time-budget=5000 dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={copy.parent / 'profile'}"]
    done = subprocess.run([*command, copy.as_uri()], capture_output=True, encoding="utf-8", timeout=120, check=True)
    assert not re.findall(".*CONSOLE.*", done.stderr)
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", done.stdout)[1]))
    assert (seen["dead_links"], seen["outside"], seen["scripts"], seen["overflows"]) == ([], 0, 0, False)
    assert all(seen["images"])
    return seen
