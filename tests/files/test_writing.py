"""Where output goes: pipes, devices, links and read-only files."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import gaussgm as gm
from gaussgm.cli import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs named pipes and /dev/stdout")
DIABETES = str(Path(__file__).parents[2] / "examples" / "diabetes.json")


def infer(path):
    if main(["infer", DIABETES, "--output", str(path)]):
        raise PermissionError


WRITERS = {
    "out.json": (lambda path: gm.save(gm.templates.diabetes(), path), b'"kind": "graph"'),
    "out.dot": (lambda path: gm.draw(gm.templates.diabetes(), path), b"graph G"),
    "out.txt": (infer, b"variance"),
}


@pytest.mark.parametrize("keep_suffix", [True, False])
@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_is_written_through(name, keep_suffix, tmp_path):
    write, expected = WRITERS[name]
    os.mkfifo(pipe := tmp_path / (name if keep_suffix else "pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert expected in reader.read()
    assert stat.S_ISFIFO(pipe.stat().st_mode)


@pytest.mark.parametrize("name", WRITERS)
def test_a_device_is_written_through(name):
    controller, terminal = os.openpty()
    with open(controller, "rb", 0) as reader, open(terminal, "rb", 0):
        WRITERS[name][0](os.ttyname(terminal))
        assert WRITERS[name][1] in reader.read(4096)


def test_standard_output_that_a_shell_appends_to_a_file(tmp_path):
    (log := tmp_path / "log").write_text("before\n")
    with log.open("a") as file:
        command = ["infer", DIABETES, "--format", "json", "--output", "/dev/stdout"]
        subprocess.run([sys.executable, "-m", "gaussgm", *command], stdout=file, check=True)
        file.write("after\n")
    before, result, after = log.read_text().splitlines()
    assert (before, len(json.loads(result)["marginals"]), after) == ("before", 6, "after")


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_file_is_refused(name, tmp_path):
    (path := tmp_path / name).write_text("precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError):
        WRITERS[name][0](path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("precious", [path])


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_links_and_permissions_survive(link, tmp_path):
    (path := tmp_path / "model.npz").write_text("old")
    path.chmod(0o640)
    link(path, tmp_path / "link.npz")
    gm.save(gm.templates.diabetes(), tmp_path / "link.npz")
    assert (len(gm.load(path)), stat.S_IMODE(path.stat().st_mode)) == (6, 0o640)
