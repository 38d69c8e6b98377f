"""The playground's server. It answers only this machine, and only its own page."""

import asyncio
import webbrowser
from importlib.resources import files
from typing import Any

from pydantic import ValidationError
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from dualsvm.play import views
from dualsvm.play.scenes import MOST_POINTS, Question, examples

ADDRESS = "127.0.0.1"
MOST_BYTES = 100 * MOST_POINTS  # In a request.
PAGE = {  # Each address, with its file and type. No request names a file.
    "/": ("index.html", "text/html"),
    "/play.css": ("play.css", "text/css"),
    "/play.js": ("play.js", "text/javascript"),
}


class Guarded(RequestHandler):
    """Refuses other sites' pages, whether they call this address or point a name of their own at it."""

    def set_default_headers(self) -> None:
        self.set_header("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
        self.set_header("X-Content-Type-Options", "nosniff")

    def prepare(self) -> None:
        own = f"http://{self.request.host}"
        if self.request.host_name not in (ADDRESS, "localhost") or self.request.headers.get("Origin", own) != own:
            raise HTTPError(403)


class Constant(Guarded):
    def initialize(self, content: Any, kind: str) -> None:
        self.content = content
        self.set_header("Content-Type", f"{kind}; charset=utf-8")

    def get(self) -> None:
        self.write(self.content)


class Answer(Guarded):
    def post(self, kind: str) -> None:
        try:
            question = Question.model_validate_json(self.request.body)
            self.write(
                views.history(question.scene) if kind == "history" else views.view(question.scene, question.step)
            )
        except views.NoModel as reason:
            self.write({"note": str(reason)})
        except ValidationError as error:
            first = error.errors()[0]
            self.set_status(400)
            self.write({"note": f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}."})


def listen(port: int) -> str:
    """Start to serve on the running event loop, and return the page's address. Port 0 stands for any that is free."""
    try:
        sockets = bind_sockets(port, ADDRESS)
    except OSError as error:
        raise ValueError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
    scenes = {name: scene.model_dump() for name, scene in examples().items()}
    routes: list[Any] = [
        (address, Constant, {"content": (files("dualsvm.play") / "page" / name).read_bytes(), "kind": kind})
        for address, (name, kind) in PAGE.items()
    ]
    setup = {"examples": scenes, "mostPoints": MOST_POINTS}
    routes += [("/setup", Constant, {"content": setup, "kind": "application/json"}), ("/(view|history)", Answer)]
    HTTPServer(Application(routes, log_function=lambda _: None), max_body_size=MOST_BYTES).add_sockets(sockets)
    return f"http://{ADDRESS}:{sockets[0].getsockname()[1]}/"


async def serve(port: int, browser: bool) -> None:
    """Serve until interrupted."""
    address = listen(port)
    print(f"The playground is at {address}\nPress Ctrl-C to stop.", flush=True)
    if browser:
        # A browser in the terminal would not return until it is closed.
        asyncio.get_running_loop().run_in_executor(None, webbrowser.open, address)
    await asyncio.Event().wait()
