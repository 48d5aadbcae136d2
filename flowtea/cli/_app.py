"""The commands: they parse arguments, call the library and print."""

from __future__ import annotations

import asyncio
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .. import actions, workflow
from ..core import FlowError
from . import _arguments, _output, _reference

app = typer.Typer(
    help="Run, check and draw flowtea workflows.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # it would print local variables, and so secrets
    rich_markup_mode=None,
)


class Backend(StrEnum):
    auto = "auto"
    local = "local"
    api = "api"


File = Annotated[Path, typer.Argument(metavar="WORKFLOW", help="A YAML file.")]
AllowPython = Annotated[bool, typer.Option("--allow-python", help="Let the file run Python.")]


@app.command()
def run(
    file: File,
    input: Annotated[str, typer.Option("--input", "-i", help="The state: JSON or @file.")] = "{}",
    stream: Annotated[bool, typer.Option("--stream", help="Print events as JSON Lines.")] = False,
    secrets: Annotated[str, typer.Option(help="JSON or @file.")] = "{}",
    secrets_env: Annotated[
        str | None,
        typer.Option(metavar="PREFIX", help="Take variables with this prefix as secrets."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="For every model action, such as ollama:llama3.2.")
    ] = None,
    api_base: Annotated[str | None, typer.Option(help="The models' server.")] = None,
    backend: Annotated[Backend | None, typer.Option(help="Where models run.")] = None,
    gguf: Annotated[Path | None, typer.Option(help="A local model's file.", exists=True)] = None,
    allow_python: AllowPython = False,
) -> None:
    """Run a workflow once, and print its final state as JSON."""
    state = _arguments.json_object(input, "--input")
    hidden = _arguments.prefixed(secrets_env) | _arguments.json_object(secrets, "--secrets")
    given = {"model": f"local:{gguf}" if gguf else model, "api_base": api_base, "backend": backend}
    overrides = {key: str(value) for key, value in given.items() if value}
    flow = workflow.load(file, secrets=hidden, overrides=overrides, allow_python=allow_python)
    observer = _output.print_event if stream else _output.Tokens() if sys.stderr.isatty() else None
    try:
        final = asyncio.run(flow.call(state, on_event=observer))
    except workflow.StepError as error:
        if stream:
            told = {"type": error.type, "message": error.message}
            _output.print_json({"event": "error", "node": error.node, **told})
        raise
    _output.print_json({"event": "final", "state": final} if stream else final, indent=not stream)


@app.command()
def validate(file: File, allow_python: AllowPython = False) -> None:
    """Check a workflow without running it."""
    workflow.load(file, allow_python=allow_python)
    print(f"{file} is valid.")


@app.command()
def graph(file: File, allow_python: AllowPython = False) -> None:
    """Print a workflow as a Mermaid flowchart."""
    print(workflow.load(file, allow_python=allow_python).mermaid())


@app.command("actions")
def list_actions(
    name: Annotated[str | None, typer.Argument(help="An action to describe.")] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the whole reference.")
    ] = False,
) -> None:
    """List the actions, or describe one."""
    if name:
        print(_reference.described(actions.get(name)))
    else:
        print(_reference.page() if markdown else _reference.listing())


@app.command()
def schema() -> None:
    """Print the JSON Schema of workflow files, for editors."""
    _output.print_json(workflow.schema(), indent=True)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="flowtea")
    except FlowError as error:
        print(_output.harmless(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, workflow.WorkflowError | actions.ActionError) else 1)
