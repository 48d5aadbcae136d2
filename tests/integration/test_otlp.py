"""otel-tui is the OpenTelemetry Collector's own receiver behind a screen, which is read here."""

import os
import pty
import re
import select
import subprocess
import termios
import time
from contextlib import contextmanager

from flowtea.testing import ModelServer
from tests.support.jobs import ASK, job, rows_file
from tests.support.servers import free_port, installed
from tests.support.workflows import flowtea, written


@contextmanager
def collector():
    port, (screen, its_end) = free_port(), pty.openpty()
    termios.tcsetwinsize(screen, (50, 220))
    command = [installed("otel-tui"), "--host", "127.0.0.1", "--disable-internal-metrics"]
    command += ["--http", str(port), "--grpc", str(free_port())]

    def shows(text):
        seen, deadline = b"", time.monotonic() + 30
        while text.encode() not in re.sub(rb"\x1b(\[[0-9;?]*[a-zA-Z]|\(B)", b"", seen):
            assert time.monotonic() < deadline, f"{text} is not in {seen[-3000:]}"
            seen += os.read(screen, 65536) if select.select([screen], [], [], 0.1)[0] else b""

    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, env=env, preexec_fn=lambda: os.login_tty(its_end)) as process:
        try:
            shows("Traces")
            yield f"http://127.0.0.1:{port}", shows, lambda keys: os.write(screen, keys)
        finally:
            process.kill()
            os.close(screen), os.close(its_end)


def test_spans_reach_a_real_collector(folder):
    written(ASK, "triage.yaml"), rows_file(2)
    with collector() as (url, shows, press), ModelServer() as server:
        once = (
            "run",
            "triage.yaml",
            "-i",
            '{"text": "Hi"}',
            "--model",
            "m",
            "--api-base",
            server.url,
        )
        assert flowtea(*once, "--otel", OTEL_EXPORTER_OTLP_ENDPOINT=url).stderr == ""
        shows("triage")
        named = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_SERVICE_NAME": "overnight"}
        flowtea(*job(server, "--otel", flow="triage.yaml"), **named)
        shows("overnight")
        press(b"\r")
        shows("chat m")
