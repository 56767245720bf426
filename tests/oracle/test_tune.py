"""dunlin tune, and the engines that read its file."""

import os
import re
import struct
import subprocess

import models
import numpy as np
import pytest

OPTIONS = ["--tier", "baseline", "--chunk", "1"]  # one plan, so few shapes
WINNER = struct.Struct("<5I2I")  # a key, a row and parts
USUAL = 0xFFFFFFFF


class Tuned:
    """A tiny model, tuned in a cache folder of its own."""

    def __init__(self, build, folder):
        self.program, self.folder, self.model = build / "dunlin", folder, models.make("llama-biased")
        self.model.save_pretrained(folder / "model")
        self.report = self.run("tune", "--seconds", 600).stdout
        (self.file,) = (folder / "cache" / "dunlin" / "tuning").iterdir()
        self.stored = self.file.read_bytes()

    def run(self, command, *words, cache="cache", check=True):
        line = [self.program, command, self.folder / "model", *OPTIONS, *map(str, words)]
        env = os.environ | {"XDG_CACHE_HOME": str(self.folder / cache), "GALLIVM_PERF": "nopt"}
        return subprocess.run(line, env=env, capture_output=True, text=True, check=check)

    def evaluate(self, dump):
        """Checks the logits. Returns their bytes, and the constants of the shaders that made them."""
        ids, logits = models.token_ids(self.model, 6), self.folder / "logits"
        self.run("eval", "--ids", ",".join(map(str, ids)), "--logits", logits, "--dump-shaders", dump)
        got = np.fromfile(logits, "<f4").reshape(len(ids), -1)
        assert np.abs(got - models.logits(self.model, ids)).max() < 0.02
        return got.tobytes(), sorted(path.read_text().partition("\n")[0] for path in dump.iterdir())


@pytest.fixture(scope="module")
def tuned(build, tmp_path_factory):
    return Tuned(build, tmp_path_factory.mktemp("tune"))


def test_every_shape_gets_a_contest_and_a_stored_winner(tuned):
    rows = re.findall(r"^(.{28}) +(\d+) +([\d.]+) +([\d.]+)  (\w+/.*)$", tuned.report, re.MULTILINE)
    assert f"Tuned {len(rows)} of {len(rows)} shapes.\n" in tuned.report
    assert {variant.partition("/")[0] for *_, variant in rows} == {"matmul", "attention"}
    assert all(int(tried) > 1 for shape, tried, *_ in rows if shape.startswith(("1 x", "attention")))
    assert all(0 < float(best) <= float(usual) for _, _, usual, best, _ in rows)
    assert len(tuned.stored) == len(rows) * WINNER.size + 8


def test_engines_use_a_sound_file_and_no_other(tuned, tmp_path):
    tuned.file.unlink()
    usual = tuned.evaluate(tmp_path / "none")
    for name, data in {"empty": b"", "short": tuned.stored[:-5], "flipped": b"\x55" + tuned.stored[1:]}.items():
        tuned.file.write_bytes(data)
        assert tuned.evaluate(tmp_path / name) == usual  # bit for bit

    tuned.file.write_bytes(tuned.stored)
    changed = any(row != USUAL for *_, row, _ in WINNER.iter_unpack(tuned.stored[:-8]))
    assert (tuned.evaluate(tmp_path / "sound")[1] != usual[1]) == changed


def test_a_cache_that_cannot_be_written_is_an_error(tuned):
    (tuned.folder / "file").touch()
    done = tuned.run("tune", cache="file", check=False)
    assert done.returncode == 1 and re.search(r"^dunlin: .*(file|cache folder)", done.stderr, re.MULTILINE)


def test_no_trial_starts_once_the_time_is_up(tuned):
    assert re.fullmatch(
        r"Tuned 0 of \d+ shapes\. The others .*\n", tuned.run("tune", "--seconds", 0, cache="new").stdout
    )
    assert not (tuned.folder / "new" / "dunlin" / "tuning").exists()
