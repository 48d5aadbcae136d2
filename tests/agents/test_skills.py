import os
from dataclasses import replace
from pathlib import Path

import pytest

from flowtea import actions, agents, jobs, llm
from flowtea.testing import ScriptedModel
from tests.support.jobs import lines
from tests.support.workflows import loaded

pytestmark = pytest.mark.usefixtures("folder")

PLAIN = "---\nname: tea\ndescription: Use when: brewing, #1 rule\n---\n# Steep\n"


def skill(text=PLAIN, where="skills/tea", **files):
    for name, content in {"SKILL.md": text, **files}.items():
        (path := Path(where, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(where)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        "\n\n" + PLAIN.replace("---\n", "--- \n"),
        PLAIN.replace("Use when: brewing, #1 rule", '"Use when: brewing, #1 rule"'),
        PLAIN.replace("Use when:", ">\n  Use when:\n "),
        PLAIN.replace("when: brewing", "when:\n  brewing"),
        PLAIN.replace("name: tea\n", "").replace("description", "Description"),
    ],
)
def test_a_file_is_read_as_people_write_it(text):
    skill(text)
    [found] = (skills := agents.Skills("skills")).list()
    assert (found.name, found.instructions, skills.problems) == ("tea", "# Steep", [])
    assert skills.index().endswith("\n- tea: Use when: brewing, #1 rule")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("# No front matter", "must start with"),
        ("---\nname: bad\n---\n", "no `description`"),
        ("---\nname: [\ndescription: x\n---\n", "not YAML"),
        ("---\na: &a [x]\nb: *a\ndescription: x\n---\n", "alias"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (PLAIN + "x" * 300_000, "over 256 KiB"),
    ],
    ids=range(6),
)
def test_one_bad_skill_hides_no_other(text, why):
    skill(), skill(text, "skills/bad")
    skills = agents.Skills("skills")
    assert [found.name for found in skills.list()] == ["tea"]
    assert why in skills.problems[0]


def test_the_project_wins_over_home_and_tags_filter_the_index(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    skill(where=".agents/skills/tea")
    skill(PLAIN.replace("Steep", "Old"), tmp_path / ".agents/skills/tea")
    tagged = "---\nname: Mate!\ndescription: Gourd\nmetadata: {tags: 'south, hot'}\n---\n"
    skill(tagged, tmp_path / ".agents/skills/mate")
    skills = agents.Skills()
    assert [found.instructions for found in skills.list()] == ["# Steep", ""]
    assert (skills.index(["HOT"]).splitlines()[1:], skills.index(["x"])) == (["- Mate!: Gourd"], "")
    assert "should be its folder's" in skills.problems[0]
    with pytest.raises(agents.SkillError, match="no folder"):
        agents.Skills("missing")


async def test_the_actions_load_a_skill_and_then_its_files_in_the_same_run_only():
    text = PLAIN.replace("name: tea", "name: tea\nlicense: MIT")
    skill(text, **{"references/times.md": "Green: 2", "scripts/a.py": "", "note.txt": ""})
    read = {"name": "tea", "relative_path": "references/times.md"}
    with actions.session({"skills": ["skills"]}):
        result = await actions.run("skill.load", name="tea")
        assert "license" not in await actions.run("skill.load", name="tea", include_metadata=False)
        got = await actions.run("skill.load_resource", **read)
        assert await actions.run("skill.load_resource", name="tea", path=got["path"]) == got
        for selectors in ({}, {"resource_id": "x"}, {"path": "a", "relative_path": "a"}):
            with pytest.raises(actions.ActionError, match="`relative_path` alone"):
                await actions.run("skill.load_resource", name="tea", **selectors)
    listing = result["resources"]
    assert (result["license"], len(listing["resources"]), listing["assets"]) == ("MIT", 3, [])
    assert [entry["path"] for entry in listing["references"]] == ["references/times.md"]
    assert (got["skill"], got["content"], got["size"]) == ("tea", "Green: 2", 8)
    with actions.session({"skills": ["skills"]}), pytest.raises(agents.SkillError, match="before"):
        await actions.run("skill.load_resource", **read)
    with actions.session(), pytest.raises(actions.ActionError, match="no skills are set"):
        await actions.run("skill.load", name="tea")


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("{here}/secret", "refused"),
        ("C:\\secret", "refused"),
        ("../../secret", "refused"),
        ("a\\..\\..\\..\\secret", "refused"),
        (".env", "refused"),
        ("link", "leaves"),
        ("up/secret", "leaves"),
        ("image.png", "not UTF-8 text"),
        ("zeros", "not UTF-8 text"),
        ("long.txt", "over 256 KiB"),
        ("pipe", "no file"),
    ],
)
async def test_refused_resources(path, why):
    Path("secret").write_text("s")
    odd = {"image.png": b"\x89PNG", "zeros": b"a\0", "long.txt": "x" * 262_145, ".env": "s"}
    home = skill(**odd)
    (home / "link").symlink_to(Path.cwd() / "secret"), (home / "up").symlink_to(Path.cwd())
    os.mkfifo(home / "pipe")
    tea = await agents.Skills(home).load("tea")
    assert [resource.id for resource in tea.resources] == ["image.png", "long.txt", "zeros"]
    with pytest.raises(agents.SkillError, match=why):
        await tea.read(path.format(here=Path.cwd()))


@pytest.mark.parametrize(
    ("names", "listed", "cut"),
    [
        (range(256), 256, False),
        (range(257), 256, True),
        (["d/" * 7 + "f", "d/" * 8 + "f"], 1, True),
    ],
)
async def test_a_listing_stops_and_says_so(names, listed, cut):
    tea = await agents.Skills(skill(**dict.fromkeys(map(str, names), ""))).load("tea")
    assert (len(tea.resources), tea.truncated) == (listed, cut)


class Shelf:
    def __init__(self, **wrong):
        self.wrong, self.fetches = wrong, 0

    async def list(self):
        return [agents.Resource("7", 1, path="assets/count.txt")]

    async def fetch(self, id):
        self.fetches += 1
        return replace(agents.Resource(id, 1, "text/csv", str(self.fetches)), **self.wrong)


async def test_a_providers_resource_is_fetched_afresh_in_a_workflow():
    read = "{uses: skill.load_resource, with: {name: live, resource_id: '7'}}"
    skills = agents.Skills(agents.Skill("live", "Counts", provider=Shelf()))
    flow = loaded(f"[{{uses: skill.load, with: {{name: live}}}}, {read}, {read}]", skills=skills)
    state = await flow.call({})
    assert (state["content"], state["mime_type"], state["resource_id"]) == ("2", "text/csv", "7")
    assert state["resources"]["assets"][0]["id"] == "7"


@pytest.mark.parametrize(
    ("id", "wrong", "why"),
    [
        ("8", {}, "lists no resource"),
        ("7", {"id": "8"}, "gave '8'"),
        ("7", {"size": 2}, "stated 2"),
        ("7", {"content": b"\xff"}, "not UTF-8"),
        ("7", {"content": "x" * 300_000, "size": 300_000}, "over 256 KiB"),
    ],
)
async def test_a_provider_is_not_trusted(id, wrong, why):
    live = await agents.Skills(agents.Skill("live", "x", provider=Shelf(**wrong))).load("live")
    with pytest.raises(agents.SkillError, match=why):
        await live.read(id)


def reader(request):
    results = [message.text for message in request.messages if message.role == "tool"]
    calls = [("load_skill", {"name": "tea"}), ("load_resource", {"name": "tea", "id": "a.txt"})]
    calls = calls[request.messages[0].text == "hasty" :]
    return results[-1] if len(results) == len(calls) else llm.ToolCall("1", *calls[len(results)])


async def test_each_conversation_loads_a_skill_for_itself():
    tools = agents.Skills(skill(**{"a.txt": "Two minutes"})).tools()
    careful, hasty = await llm.tools(ScriptedModel(reader), tools).collect(["careful", "hasty"])
    assert (careful.content, "before its resources" in hasty.content) == ("Two minutes", True)


async def test_a_load_that_a_resumed_job_replays_still_counts():
    tools = agents.Skills(skill(**{"a.txt": "Two minutes"})).tools()
    broken = ScriptedModel(lambda r: reader(r) if len(r.messages) == 1 else ValueError())
    await jobs.run(llm.tools(broken, tools), ["careful"], "out.jsonl")
    await jobs.run(llm.tools(model := ScriptedModel(reader), tools), ["careful"], "out.jsonl")
    assert (lines()[0]["state"]["content"], len(model.requests)) == ("Two minutes", 2)
