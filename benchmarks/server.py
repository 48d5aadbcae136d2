"""A model server that does as little as it can, so that the client is what gets measured."""

import asyncio
import re
import subprocess
import sys
from contextlib import contextmanager

import orjson

LATENCY = 0.05
CHUNKS = 100
ROUNDS = 3

ENVELOPE = {"id": "chatcmpl-benchmark", "created": 1700000000, "model": "benchmark"}
USAGE = {"prompt_tokens": 10, "completion_tokens": CHUNKS, "total_tokens": 10 + CHUNKS}
LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def whole_reply(reason, **said):
    choice = {"index": 0, "message": {"role": "assistant", **said}, "finish_reason": reason}
    body = orjson.dumps(
        ENVELOPE | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
    )
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


def streamed_reply():
    def event(delta, reason=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return orjson.dumps(
            ENVELOPE | {"object": "chat.completion.chunk", "choices": choices} | more
        )

    events = [event({"content": " word"})] * CHUNKS + [event({}, "stop", usage=USAGE), b"[DONE]"]
    head = (
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    chunks = [b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data) for data in events]
    return head + b"".join(chunks) + b"0\r\n\r\n"


def tool_reply(number):
    function = {"name": "get_weather", "arguments": '{"city": "Paris"}'}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return whole_reply("tool_calls", content=None, tool_calls=[call])


WHOLE, STREAMED = whole_reply("stop", content=" word" * CHUNKS), streamed_reply()
TURNS = [*map(tool_reply, range(ROUNDS)), WHOLE]


class Answering(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, b""

    def data_received(self, data):
        self.received += data
        head, blank, body = self.received.partition(b"\r\n\r\n")
        if blank and len(body) >= int(LENGTH.search(head)[1]):
            self.received = b""
            self.answer(body)

    def answer(self, body):
        reply = STREAMED if b'"stream":true' in body.replace(b" ", b"") else WHOLE
        if b'"tools"' in body:
            reply = TURNS[body.count(b'"tool_call_id"')]
        asyncio.get_running_loop().call_later(LATENCY, self.send, reply)

    def send(self, reply):
        if not self.transport.is_closing():
            self.transport.write(reply)


async def serve(protocol):
    loop = asyncio.get_running_loop()
    server = await loop.create_server(protocol, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # ends with its parent


@contextmanager
def running(module=__name__, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)], **pipes) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"


if __name__ == "__main__":
    import uvloop

    uvloop.run(serve(Answering))
