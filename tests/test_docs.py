"""Every Python block of the README and the manual runs, and so does every plicca command."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAMS = {"plicca": ["-m", "plicca"], "python train.py": [str(ROOT / "train.py")]}


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for name, program in PROGRAMS.items():
            if line.startswith(name + " "):
                arguments = shlex.split(line.removeprefix(name), comments=True)
                done = subprocess.run(
                    [sys.executable, *program, *arguments],
                    capture_output=True,
                    text=True,
                    env=os.environ | {"PYTHONPATH": str(ROOT)},
                )
                assert done.returncode == 0, f"{line}\n{done.stderr}"


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    namespace = {}
    for language, block in blocks(page):
        if language == "python":
            exec(compile(block, str(page), "exec"), namespace)
        else:
            run_commands(block)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
