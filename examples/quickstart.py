"""Stream several answers at once, and print each sentence as soon as it is complete.

python examples/quickstart.py                       # a small local model: no key, no server
python examples/quickstart.py ollama:llama3.2
python examples/quickstart.py openai:gpt-4.1-mini   # with OPENAI_API_KEY set
"""

import asyncio
import sys

import flowtea as ft
from flowtea import llm

PROMPTS = [
    "Why is the sky blue?",
    "How do I brew green tea?",
    "What is a Python generator?",
]


async def main(name: str = "local") -> None:
    model = llm.model(name, system="Answer in three short sentences.", max_tokens=120)
    speak = ft.tagged(llm.stream(model) | llm.text | llm.sentences, concurrency=len(PROMPTS))

    async with speak.open(PROMPTS) as run:
        async for _, prompt, sentence in run:
            print(f"{prompt:>28} | {sentence}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
