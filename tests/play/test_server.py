"""`dualsvm play`, through HTTP and in a real browser."""

import http.client
import json
import re
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from browser import new_tab

from dualsvm.cli.main import run


@pytest.fixture(scope="module")
def address():
    command = [sys.executable, "-m", "dualsvm", "play", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        yield re.search(r"http://127\.0\.0\.1:\d+/", server.stdout.readline())[0]
        server.send_signal(signal.SIGINT)
        assert server.communicate()[1] == "" and server.returncode == 0


def ask(address, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    connection.request("GET" if body is None else "POST", path, body, headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_it_answers_only_its_own_page(address):
    question = json.dumps({"scene": {}})
    assert ask(address, "/view", question, Origin=address.rstrip("/"))[0] == 200
    assert ask(address, "/view", question, Origin="http://other.invalid")[0] == 403
    assert ask(address, "/view", question, Origin="null")[0] == 403
    assert ask(address, "/", Host="other.invalid")[0] == 403
    assert [ask(address, path)[0] for path in ("/play.js", "/server.py", "/../server.py")] == [200, 404, 404]


@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        ({"points": [[0, 0, 1]] * 401}, "at most 400"),
        ({"points": [[float("nan"), 0, 1]]}, "points.0.0"),
        ({"C": -1}, "scene.C"),
        ({"kernel": "precomputed"}, "scene.kernel"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(address, scene, cause):
    status, text = ask(address, "/view", json.dumps({"scene": scene}))
    assert status == 400 and cause in text


def test_the_command_says_what_is_wrong(address, monkeypatch, capsys):
    assert run(["play", "--no-browser", "--port", str(urlsplit(address).port)]) == 1
    assert "Choose another with --port" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tornado", None)
    assert run(["play"]) == 1 and '"dualsvm[play]"' in capsys.readouterr().err


def test_in_a_browser(address):
    def shows(selector, text):
        tab.locator(selector, has_text=text).wait_for()

    def at(x, y):
        code = "([x, y]) => new DOMPoint(x, y).matrixTransform(plane.getScreenCTM()).toJSON()"
        place = tab.evaluate(code, [x, y])
        return place["x"], place["y"]

    with new_tab(viewport={"width": 1280, "height": 900}) as tab:
        tab.set_default_timeout(120_000)  # The server may have to compile.
        tab.goto(address)
        tab.select_option("#example", "The tutorial's six points")
        shows("#formula", "2 + 1 x0 + 0.5 x1")
        tab.hover("#rows tr:first-child")
        shows("#point", re.compile(r"Point 2 has . = 1 and\s+margin 0.500"))
        shows("#cases .chosen", "bound")

        for button, text in [("Start", "The start"), ("Step", "3 and 0"), ("Step", "5 and 2"), ("Back", "3 and 0")]:
            tab.get_by_role("button", name=button).click()
            shows("#story", text)
        shows("#dual", "0.125")
        tab.click("#run")
        shows("#story", "This is the optimum")

        tab.mouse.move(*at(2, 1))
        tab.mouse.down()
        tab.mouse.move(*at(3, 0), steps=3)
        tab.mouse.up()
        shows("#python", re.compile(r"\[(3\.0|2\.9)\d?,-?0\.0\d?\]"))
        tab.mouse.click(*at(0, 0), button="right")
        shows("#summary", "of 5")
        tab.click("#plot", position={"x": 50, "y": 50})
        shows("#summary", "of 6")

        for key in ("Delete", "n", "ArrowUp", "Shift+ArrowLeft"):
            tab.press("#plot", key)
        shows("#python", "[0.5,0.1]")
        for key in ("c", "n", "c"):
            tab.press("#plot", key)
        shows("#note", "All the points are of one class")

        for task, estimator in [("Regression", "SVR("), ("One class", "OneClassSVM(")]:
            tab.click(f"header >> text={task}")
            shows("#python", estimator)
        tab.press("[name=nu]", "ArrowRight")
        shows("#python", "nu=0.16")
        tab.evaluate("document.body.style.font = '1rem monospace'")  # Wider than any system's own font.
        for width in (900, 320):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert all(url.startswith(address) for url in tab.requests)
