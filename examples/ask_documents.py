"""Answer a question from a folder of text files, with local models alone.

python examples/ask_documents.py docs "Which kind of database is a job's journal?"
"""

import asyncio
import sys
from pathlib import Path

import flowtea as ft
from flowtea import llm, stores


def read(path: Path) -> stores.Document:
    return stores.Document(path.read_text("utf-8-sig"), id=str(path))


async def main(folder: str, question: str) -> None:
    model = llm.model("local", temperature=0, max_tokens=80)
    index = stores.Index(model=model)  # with a path, unchanged chunks are embedded only once
    files = [path for path in Path(folder).rglob("*") if path.suffix.lower() in (".md", ".txt")]
    await (ft.map(read) | stores.split(500) | ft.batch(64) | ft.map(index.upsert)).drain(files)

    found = await index.recall(question)
    notes = "\n\n".join(chunk.text for chunk in found)
    reply = await model.call(f"{notes}\n\nAnswer from the text above. {question}")
    print(reply.content)
    print("Sources:", *dict.fromkeys(chunk.metadata["document_id"] for chunk in found))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
