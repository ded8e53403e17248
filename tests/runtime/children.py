"""Running code in a fresh interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path


def python(code, *, path=(), **environment):
    folders = os.pathsep.join(map(str, [Path(__file__).parents[2], *path]))
    environment = os.environ | {"PYTHONPATH": folders} | {name: str(value) for name, value in environment.items()}
    command = [sys.executable, "-B", "-c", textwrap.dedent(code)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def printed(code, **options):
    with python(code, **options) as child:
        output = child.communicate(timeout=900)[0]
    assert child.returncode == 0
    return output.split()
