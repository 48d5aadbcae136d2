import threading
from typing import Literal

import pytest

from flowtea import actions
from tests.support.programs import program


async def weather(location: str, unit: Literal["celsius", "fahrenheit"] = "celsius") -> dict:
    """Get the weather.

    Args:
        location: A city.
    """
    return {"place": location, "unit": unit}


@pytest.fixture
def given():
    return lambda **functions: actions.session(actions=functions)


async def test_an_action_is_described_by_its_signature_and_docstring(given):
    with given(weather=weather):
        action = actions.get("weather")
        assert await actions.run("weather", location="Oslo") == {"place": "Oslo", "unit": "celsius"}
    assert action.description == "Get the weather."
    assert action.parameters["required"] == ["location"]
    assert action.parameters["properties"]["location"]["description"] == "A city."
    assert action.parameters["properties"]["unit"]["enum"] == ["celsius", "fahrenheit"]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"location": "Oslo", "unti": "celsius"}, "no parameter `unti`. Did you mean `unit`"),
        ({}, "weather needs the parameter `location`"),
        ({"location": "Oslo", "unit": "kelvin"}, "wrong `unit`.*celsius"),
    ],
)
async def test_wrong_parameters_are_named(given, params, message):
    with given(weather=weather), pytest.raises(actions.ActionError, match=message):
        await actions.run("weather", **params)


async def test_an_unknown_action_gets_the_nearest_name():
    with pytest.raises(actions.ActionError, match=r"Did you mean `json\.parse`"):
        await actions.run("json.prase", input="1")


async def test_a_parameter_may_be_called_name(given):
    with given(greet=lambda name: f"Hello, {name}"):
        assert await actions.run("greet", name="Ada") == {"result": "Hello, Ada"}


async def test_a_plain_function_runs_on_a_thread_with_its_own_copy(given):
    def spoil(items: list):
        items.clear()
        return {"thread": threading.get_ident()}

    items = [1]
    with given(spoil=spoil):
        assert (await actions.run("spoil", items=items))["thread"] != threading.get_ident()
    assert items == [1]


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(ValueError, match="built-in"):
        actions.action("http.get")(weather)
    with pytest.raises(TypeError, match="give the action a name"):
        actions.action(weather)


def test_plugins_are_found_and_a_broken_one_hides_no_other(tmp_path):
    (tmp_path / "kettle.py").write_text(
        "from flowtea import actions\n"
        "@actions.action('kettle.boil')\n"
        "def boil(litres: float): return {'minutes': litres * 3}\n"
        "def pour(): return {'poured': True}\n"
    )
    (info := tmp_path / "kettle-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: kettle\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[flowtea.actions]\nbroken = no_such_module\nkettle = kettle\nkettle.pour = kettle:pour\n"
    )
    source = """
        import asyncio
        from flowtea import actions
        print(asyncio.run(actions.run("kettle.boil", litres=2)))
        print([name for name in actions.names() if "kettle" in name])
    """
    done = program(source, PYTHONPATH=tmp_path)
    assert done.stdout.splitlines() == ["{'minutes': 6.0}", "['kettle.boil', 'kettle.pour']"]
    assert "`broken` could not be loaded" in done.stderr
