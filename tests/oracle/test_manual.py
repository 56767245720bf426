"""Runs the examples of the README and of every page, a page at a time and in order, with an installed dunlin.

Every model that they name is a small one, and options that keep the work small follow their own. With
DUNLIN_TEST_FULL=1 the model is SmolLM2-135M-Instruct.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from package_kit import install, make, node, npm_project
from runners import FULL, ROOT, run
from server_kit import Server

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

# A later option overrides an earlier one, which must still be valid.
SMALL_WORK = {
    "dunlin run": "-n 4 --chunk 1",
    "dunlin chat": "-n 4 --chunk 1",
    "dunlin eval": "--chunk 1",
    "dunlin bench": "-p 2 -d 0 -n 2 -r 1 --chunk 1",
    "dunlin serve": "--port 0 --parallel 1 --context 256 --chunk 1",
    "dunlin tune": "--seconds 1 --chunk 1",
    "dunlin check": "--help",
    "dunlin pull": "--help",
    "curl": "--fail --noproxy 127.0.0.1",
    "tools/load.py": "--streams 1 --tokens 4 --rounds 1 --warm-up 0 --schema off",
}
RUN = {"dunlin", "cc", "./hello", "npm", "curl", "echo", "tools/load.py"}
# These build, test or time dunlin, or are for other systems. The files of ours that they name must exist.
NOT_RUN = {"cmake", "ctest", "git", "haproxy", "python3"}
NOT_RUN_FROM = ("tools/", "tests/", ".deps/", "build/", "build-")
# HTML runs in js/test/pages.test.js, and CMake in test_packages.py.
NOT_RUN_LANGUAGES = {"text", "json", "html", "cmake"}


def blocks(page):
    """(language, code) of the fenced and the indented blocks. The latter hold commands."""
    found = re.findall(r"(?m)^ *```(\w*)\n((?s:.*?))^ *```$|(?<=\n\n)((?:    .*\n)+)", page.read_text())
    return [(language if fenced else "sh", textwrap.dedent(fenced or indented)) for language, fenced, indented in found]


def squeezed(code):
    return "".join(code.split())


def is_excerpt(code, suffixes):
    """Whether the project's sources have this code, but for its spaces."""
    files = [file for folder in ("examples", "src", "kernels", "tests") for file in (ROOT / folder).rglob("*")]
    return any(squeezed(code) in squeezed(file.read_text()) for file in files if file.suffix in suffixes)


class Reader:
    """Follows a page in a folder of its own. Its servers stay up to the page's end."""

    def __init__(self, build, prefix, folder, servers):
        self.build, self.prefix, self.folder, self.servers, self.ports = build, prefix, folder, servers, {}
        (folder / "model.gguf").symlink_to(ROOT / ".deps/web/models" / ("real.gguf" if FULL else "small.gguf"))
        (folder / "book.txt").write_text("It was a short book.\n")
        (folder / "build").symlink_to(build)
        for name in ("examples", "tools"):
            (folder / name).symlink_to(ROOT / name)

    def adapt(self, code):
        code = re.sub(r"hf:[\w./:-]+|\b[\w-]+\.gguf", "model.gguf", code).replace("/path/to/dunlin", str(ROOT))
        return re.sub(r"\b808\d\b", lambda port: str(self.ports[port[0]]), code)

    def execute(self, *command):
        variables = {
            "PATH": f"{self.prefix}/bin:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{self.prefix}/lib/pkgconfig",
            "npm_config_offline": "true",
        }
        options = {"input": "Hello\n", "capture_output": True, "errors": "replace", "timeout": 1200}
        done = subprocess.run(command, cwd=self.folder, env=os.environ | variables, check=False, **options)
        assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"

    def sh(self, code):
        for line in code.replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s+)#.*| &$", "", re.sub(r"^build/dunlin ", "dunlin ", line))
            words = shlex.split(re.sub(r"^([A-Z_]+=\S+ )+", "", line))
            if words:
                self.command(line, words)

    def command(self, line, words):
        small = next((options for start, options in SMALL_WORK.items() if line.startswith(start)), "")
        if words[:2] == ["dunlin", "serve"]:
            server = Server(self.build, self.folder / "model.gguf", *words[3:], *small.split())
            self.ports[words[words.index("--port") + 1] if "--port" in words else "8080"] = server.port
            self.servers.enter_context(server)
        elif words[0] in RUN:
            self.execute("bash", "-eo", "pipefail", "-c", f"{self.adapt(line)} {small}")
        else:
            if words[0] == "make":
                make("--dry-run", *words[1:])
            else:
                assert words[0] in NOT_RUN or words[0].startswith(NOT_RUN_FROM), f"how is this to be tried: {line}"
            assert all((ROOT / path).exists() for path in re.findall(r"(?<![\w/])(?:deploy|tests|tools)/[\w./]+", line))

    def python(self, code):
        if not is_excerpt(code, {".py"}):
            self.execute(sys.executable, "-c", self.adapt(code))

    def js(self, code):
        (self.folder / "example.js").write_text(self.adapt(code))
        self.execute(*node(self.build), "example.js")

    def c(self, code):
        """Statements that no program of ours has must compile by themselves."""
        if not is_excerpt(code, {".c", ".h"}):
            (self.folder / "example.c").write_text(f"#include <dunlin.h>\nint main(void) {{\n{code}}}\n")
            self.execute("cc", "-Werror", "-fsyntax-only", f"-I{self.prefix}/include", "example.c")

    def wgsl(self, code):
        assert is_excerpt(code, {".wgsl"})


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    return install(build, tmp_path_factory.mktemp("manual") / "prefix")


@pytest.fixture(autouse=True)
def cheap_shaders(tmp_path_factory, monkeypatch):
    # A cache of their own, so that `tune` misleads no other test.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    if not FULL:
        monkeypatch.setenv("GALLIVM_PERF", "nopt")


@each_page
def test_the_examples_run(build, prefix, tmp_path, page):
    with contextlib.ExitStack() as servers:
        reader = Reader(build, prefix, npm_project(tmp_path), servers)
        for language, code in blocks(page):
            if language not in NOT_RUN_LANGUAGES:
                getattr(reader, language)(code)


def test_the_example_programs(build):
    """hello runs in test_packages.py. Each of many's texts must go on as it does alone."""
    model, texts = ROOT / ".deps/web/models/small.gguf", ["One", "Two and three"]
    together = run(build / "many", model, *texts).stdout
    for i, text in enumerate(texts):
        alone = run(build / "dunlin", "run", model, "--raw", "-p", text, "-n", 8).stdout
        assert "".join(re.findall(rf"(?ms)^{i}: (.*?)\n(?=\d: |\Z)", together)) + "\n" == alone


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        for title in re.findall(r"(?m)^#+ (.*)", page.read_text())
    }


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    assert (
        page.name in ("README.md", "CHANGELOG.md") or f"({page.relative_to(ROOT)})" in (ROOT / "README.md").read_text()
    )


def test_the_chart_has_the_published_figures():
    drawn = run(sys.executable, ROOT / "tools/chart.py").stdout
    assert drawn == (ROOT / "docs/speed.svg").read_text(), "run tools/chart.py > docs/speed.svg"
