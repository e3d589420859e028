"""What is refused before any Ray is joined."""

import http.server
import threading
import tomllib

import pytest
import ray
from packaging.requirements import Requirement
from support import ROOT, free_port

from raysearch.cluster import session
from raysearch.errors import InputError


@pytest.fixture(autouse=True)
def no_ray_starts(monkeypatch):
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setattr(session, "ANSWER_SECONDS", 0.5)


@pytest.mark.parametrize("scheme", ["http", "https", "ray"])
def test_an_address_that_cannot_run_a_command_is_refused(scheme, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", f"{scheme}://127.0.0.1:{free_port()}")
    with pytest.raises(InputError, match="ray job submit"), session.connect():
        pass


def test_a_port_without_a_head_is_refused_quickly(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as like_a_dashboard:
        threading.Thread(target=like_a_dashboard.handle_request, daemon=True).start()
        for port in (like_a_dashboard.server_port, free_port()):
            monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{port}")
            with pytest.raises(InputError, match="no Ray head answers"), session.connect():
                pass


def test_a_ray_outside_the_projects_range_is_refused(monkeypatch):
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert [each.specifier for each in required if each.name == "ray"] == [session.RAY_VERSIONS]
    monkeypatch.setattr(ray, "__version__", "2.40.0")
    with pytest.raises(InputError, match=r"this one has Ray 2\.40\.0"), session.connect():
        pass
