"""What the tests of the packages and of the manual share."""

import os
import shutil

import pytest
from runners import FULL, ROOT, run

slow = pytest.mark.skipif(not FULL, reason="needs DUNLIN_TEST_FULL=1")


def make(*words, folder=ROOT):
    """As a user would, and not as a part of the make that runs the tests."""
    return run("env", "-u", "MAKEFLAGS", "make", "--no-print-directory", "-C", folder, *words).stdout


def install(build, prefix):
    """The tree is staged as a package would be, and then moved."""
    stage = prefix.parent / "stage"
    make("install", f"BUILD={os.path.relpath(build, ROOT)}", f"DESTDIR={stage}", "PREFIX=/opt/dunlin")
    return (stage / "opt/dunlin").rename(prefix)


def npm_project(folder):
    """An empty project, which finds the package `webgpu` above itself."""
    (folder / "node_modules").mkdir()
    (folder / "node_modules/webgpu").symlink_to(ROOT / "js/node_modules/webgpu")
    (folder / "project").mkdir()
    (folder / "project/package.json").write_text('{"type": "module"}')
    return folder / "project"


def node(build):
    """The command for Node. A private prefix's lavapipe needs that prefix's loader."""
    runtime = build / "dunlin-runtime"
    if not runtime.exists():
        return ["node"]
    driver, loader = next(runtime.glob("dunlin-drivers/lvp_icd*")), next(runtime.glob("lib/ld-linux-*"))
    return ["env", f"VK_DRIVER_FILES={driver}", loader, "--library-path", runtime / "lib", shutil.which("node")]
