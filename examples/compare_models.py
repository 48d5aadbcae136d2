"""Compare two small local models on a few model-written questions, and write evaluation.html."""

import asyncio
from pathlib import Path

from flowtea import bench, llm

QUESTIONS = Path(__file__).parent / "data/questions.csv"


def brief(output: str, row: dict) -> bool:
    return len(output.split()) <= 10


async def main() -> None:
    variants = {
        size: llm.model(
            f"local:HuggingFaceTB/SmolLM2-{size}-Instruct", temperature=0, max_tokens=20
        )
        for size in ("135M", "360M")
    }
    result = await bench.evaluate(variants, QUESTIONS, [bench.contains(), brief])
    print(result)
    result.save("evaluation.html")


if __name__ == "__main__":
    asyncio.run(main())
