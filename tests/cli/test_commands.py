import json
import os
import pty
import signal
import subprocess

import pytest

from flowtea.testing import ModelServer
from tests.support.programs import ROOT
from tests.support.workflows import COMMAND, flowtea, written

pytestmark = pytest.mark.usefixtures("folder")

ASK = '- {name: ask, uses: llm.stream, with: {prompt: "{{ state.q }}"}, output_key: answer}'


def asking(server):
    return "run", written(ASK), "--model", "m", "--api-base", server.url


@pytest.mark.parametrize("given", ['{"q": "thé"}', "@input.json", "@-"])
def test_run_prints_the_final_state(given):
    written('\ufeff{"q": "thé"}', "input.json")
    with ModelServer() as server:
        done = flowtea(*asking(server), "-i", given, input='{"q": "thé"}')
    assert (json.loads(done.stdout), done.stderr) == ({"q": "thé", "answer": "thé"}, "")


def test_stream_prints_events():
    with ModelServer() as server:
        done = flowtea(*asking(server), "-i", '{"q": "Green tea"}', "--stream")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [e["event"] for e in events] == ["start", "token", "token", "reply", "end", "final"]
    assert (events[1]["node"], events[1]["text"]) == ("ask", "Green")
    assert events[-1]["state"]["answer"] == "Green tea"


def test_a_terminal_shows_tokens_as_they_come_and_ctrl_c_stops_the_run():
    screen, terminal = pty.openpty()
    with ModelServer("Green\x1b[2J tea", token_delay=200) as server:
        command = [*COMMAND, *asking(server), "-i", '{"q": "Hi"}']
        with subprocess.Popen(command, stderr=terminal) as process:
            shown = b""
            while b"2J" not in shown:
                shown += os.read(screen, 100)
            process.send_signal(signal.SIGINT)
    os.close(screen), os.close(terminal)
    assert (shown, process.returncode) == (b"[ask] Green[2J", 130)


@pytest.mark.parametrize("more", [[], ["--stream"]])
@pytest.mark.parametrize("given", [["--secrets-env", "TEA_"], ["--secrets", "@keys.json"]])
def test_a_secret_is_used_and_never_shown(given, more):
    written('{"KEY": "sk-private"}', "keys.json")
    flow = """
        settings: {llm: {api_key: "{{ secrets.KEY }}"}}
        nodes:
          - {uses: llm.stream, with: {prompt: "Say {{ secrets.KEY }}"}}
          - {uses: file.read, with: {path: "{{ state.content }}"}}
    """
    with ModelServer(api_key="sk-private") as server:
        written(flow, "secret.yaml")
        arguments = "run", "secret.yaml", *asking(server)[2:], *given, *more
        done = flowtea(*arguments, status=1, TEA_KEY="sk-private")
    assert "secret.yaml:4: node `file.read`: there is no file at Say ***." in done.stderr
    assert "private" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "gone.yaml"], "gone.yaml: cannot be read"),
        (["run", "flow.yaml", "-i", "{q: 1}"], "not JSON"),
        (["run", "flow.yaml", "-i", "@gone.json"], "cannot read gone.json"),
        (["validate", "bad.yaml"], "bad.yaml:1: there is no action `llm.cal`"),
        (["actions", "http.gt"], "Did you mean `http.get`"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2(arguments, message):
    written(ASK)
    written("- uses: llm.cal", "bad.yaml")
    assert message in flowtea(*arguments, status=2).stderr


def test_validate_graph_and_actions():
    assert "is valid" in flowtea("validate", written(ASK)).stdout
    assert '["ask"]' in flowtea("graph", "flow.yaml").stdout
    assert "\nhttp.get " in flowtea("actions").stdout
    assert "| `url` | string | required |" in flowtea("actions", "http.get").stdout


@pytest.mark.parametrize(
    ("path", "command"), [("actions.md", "actions --markdown"), ("workflow.schema.json", "schema")]
)
def test_generated_pages_are_up_to_date(path, command):
    fresh = flowtea(*command.split()).stdout
    assert (ROOT / "docs" / path).read_text("utf-8") == fresh, f"flowtea {command} > docs/{path}"


def test_the_version():
    assert flowtea("--version").stdout.startswith("flowtea 0.")
