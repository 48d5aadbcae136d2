import os

import pytest

from flowtea import actions, llm
from flowtea.actions import ActionError, run
from flowtea.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("folder")


async def test_a_file_is_written_read_listed_and_deleted():
    written = await run("file.write", path="a/b/Tea.TXT", content="thé")
    assert written == {"written": True, "path": "a/b/Tea.TXT", "bytes": 4}
    await run("file.write", path="a/list.json", content=[1])
    assert await run("file.read", path="a/b/Tea.TXT") == {"content": "thé"}
    assert await run("file.read", path="a/list.json", parse_json=True) == {"content": [1]}
    assert await run("file.list", path="a") == {"files": ["a/list.json"]}
    assert await run("file.list", path=".", pattern="**/*.txt") == {"files": ["a/b/Tea.TXT"]}
    for there in (True, False):
        assert await run("file.exists", path="a/list.json") == {"exists": there}
        assert await run("file.delete", path="a/list.json") == {"deleted": there}


async def test_encodings(folder):
    (folder / "marked").write_text("thé", "utf-8-sig")
    (folder / "old").write_text("thé", "cp1252")
    assert await run("file.read", path="marked") == {"content": "thé"}
    assert await run("file.read", path="old", encoding="cp1252") == {"content": "thé"}
    with pytest.raises(ActionError, match="Set `encoding`"):
        await run("file.read", path="old")


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("file.read", {"path": "nothing"}, "no file at nothing"),
        ("file.read", {"path": "text", "parse_json": True}, "text is not JSON"),
        ("file.list", {"path": "nothing"}, "no folder at nothing"),
        ("file.write", {"path": ".", "content": ""}, "is a folder"),
    ],
)
async def test_failures(folder, name, params, message):
    (folder / "text").write_text("tea")
    with pytest.raises(ActionError, match=message):
        await run(name, **params)


async def test_a_write_replaces_the_file_at_once_and_keeps_its_mode(folder):
    (path := folder / "private").write_text("old")
    path.chmod(0o600)
    with path.open() as reader:
        await run("file.write", path="private", content="new")
        assert reader.read() == "old"
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert os.listdir(folder) == ["private"]


@pytest.mark.parametrize("name", ["read", "write", "exists", "delete", "list"])
@pytest.mark.parametrize("path", ["../outside", "link", "up/outside", "{}", "file://{}"])
async def test_nothing_leads_out_of_the_root(folder, name, path):
    (outside := folder / "outside").write_text("private")
    (root := folder / "root").mkdir()
    (root / "link").symlink_to(outside)
    (root / "up").symlink_to(folder)
    params = {"path": path.format(outside)} | ({"content": ""} if name == "write" else {})
    with actions.session({"files": {"root": "root"}}):
        with pytest.raises(ActionError, match="confined"):
            await run(f"file.{name}", **params)
        await run("file.write", path="mine", content="")
        assert await run("file.list", path=".", pattern="**/*") == {"files": ["mine"]}
    assert outside.read_text() == "private"


async def test_a_tool_stays_in_the_working_folder(folder):
    (folder / "notes").write_text("public")
    (folder.parent / "keys").write_text("private")
    calls = [llm.ToolCall(p, "file.read", {"path": p}) for p in ("notes", "../keys")]
    agent = llm.tools(ScriptedModel([calls, "Done"]), [actions.as_tool("file.read")])
    inside, outside = (await agent.call("Read")).tool_results
    assert inside.result == {"content": "public"}
    assert outside.error
    assert "confined" in outside.result
