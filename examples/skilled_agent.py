"""An agent whose prompt has only an index of skills. It loads the one that it needs.

python examples/skilled_agent.py ollama:llama3.2 "How long do I steep oolong?"
"""

import asyncio
import sys
from pathlib import Path

from flowtea import agents, llm


async def main(name: str, question: str) -> None:
    skills = agents.Skills(Path(__file__).parent / "skills")
    agent = agents.ReAct(llm.model(name), skills.tools(), protocol="native", system=skills.index())
    print(*(await agent.run(question)).scratchpad, sep="\n")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
