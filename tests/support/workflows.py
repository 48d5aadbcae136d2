"""Workflow files, loaded in this process or run by the command line in another."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from flowtea import workflow

COMMAND = [sys.executable, "-W", "error", "-m", "flowtea"]


def written(text, name="flow.yaml"):
    """In the working folder, which the `folder` fixture makes a fresh one."""
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
    return name


def loaded(text, **options):
    return workflow.load(written(text), **options)


def flowtea(*arguments, status=0, input=None, **env):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in env.items()},
        input=input,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def put(**values):
    """An action that sets what it is given."""
    return values


async def fail(message: str = "it broke"):
    raise RuntimeError(message)


BASICS = {"put": put, "fail": fail}
