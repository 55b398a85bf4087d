"""Run every snippet of the manual, page by page, in a folder with `examples/` and `etc/`.

- `python` blocks run in order, in one namespace.
- In `console` blocks each `$ ` line runs, in a shell if it needs one. It must exit 0, or N if it
  ends in `# exits N`, and print each line shown below it, where `...` stands for anything.
- `<!-- file: NAME -->` before a block saves the block as that file.
- `<!-- needs: FIXTURE -->` before a block starts a service. The fixture maps text of the page,
  such as an example URL, to what stands in for it from there on.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests import api_reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"((?:^<!-- .* -->\n+)*)^```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


def run_line(command, cli):
    """Return the exit code and the output. Starting Python takes longer than most commands do."""
    if re.fullmatch(r"placement-sched [^|&;<>$`*~]*", command):
        done = cli(*shlex.split(command, comments=True)[1:])
        return done.code, done.err + done.out
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | {"PATH": path, "PYTHONUTF8": "1"},
    )
    return done.returncode, done.stdout


def run_console(body, page, cli):
    for entry in re.split(r"^\$ ", body.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        wanted, (code, output) = re.search(r"# exits (\d)", command), run_line(command, cli)
        context = f"{page.name}: $ {command}\n{output}"
        assert code == (int(wanted[1]) if wanted else 0), context
        printed = " ".join(output.split())
        for line in shown:
            pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
            assert re.search(pattern, printed), f"{context}\nlacks: {line}"


@pytest.mark.parametrize(
    "page",
    PAGES,
    ids=lambda page: f"{page.parent.name}-{page.stem}" if page != PAGES[0] else "README",
)
def test_page(page, tmp_path, monkeypatch, request, cli):
    for folder in ("examples", "etc", "benchmarks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    text = page.read_text(encoding="utf-8")
    namespace, stand_ins = {"__name__": "manual"}, {}
    for comments, language, body in BLOCK.findall(text):
        notes = dict(re.findall(r"<!-- (\w+): (\S+) -->", comments))
        if "needs" in notes:
            stand_ins |= request.getfixturevalue(notes["needs"])
        for example, real in stand_ins.items():
            body = body.replace(example, real)
        if "file" in notes:
            Path(notes["file"]).parent.mkdir(parents=True, exist_ok=True)
            Path(notes["file"]).write_text(body, encoding="utf-8")
        elif language == "python":
            exec(compile(body, page.name, "exec"), namespace)
        elif language == "console":
            run_console(body, page, cli)


def test_links():
    for page in (*PAGES, ROOT / "CONTRIBUTING.md"):
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_api_reference_is_up_to_date():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), api_reference.__doc__


def test_every_page_is_in_the_index():
    index = ROOT / "docs" / "index.md"
    linked = {
        (index.parent / path).resolve() for path in re.findall(r"\]\(([^)#]+)", index.read_text())
    }
    assert {page.resolve() for page in PAGES[1:]} - linked == {index.resolve()}


def test_the_architecture_lists_the_layers_of_the_import_contract():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    table = (ROOT / "docs" / "architecture.md").read_text().partition("\n## One owner")[0]
    rows = [
        " | ".join(re.findall(r"\w+", row)) for row in re.findall(r"^\| (`.*?) \|", table, re.M)
    ]
    assert rows == settings["tool"]["importlinter"]["contracts"][0]["layers"]
