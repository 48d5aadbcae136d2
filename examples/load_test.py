"""Load-test an OpenAI-compatible server at several concurrencies, and write a page for the last.

llama-server -m MODEL.gguf -np 4 --port 8080
python examples/load_test.py http://127.0.0.1:8080/v1 10
"""

import asyncio
import sys

from flowtea import bench, llm


async def main(url: str, seconds: str = "10") -> None:
    model = llm.model("openai:any", api_base=url, max_tokens=16, extra_body={"ignore_eos": True})
    prompts = bench.prompts(tokens=16)
    for concurrency in (1, 2, 4):
        result = await bench.load(model, prompts, concurrency=concurrency, duration=float(seconds))
        print(f"{concurrency} at once: {result.tokens_per_second:.1f} tokens/s")
    print(result)
    result.save("load.html")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
