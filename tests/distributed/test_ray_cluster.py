"""Joining a cluster. Ray is not started: the head is a gRPC server on loopback, which says yes or no to everything."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from sparring.config.load import load_settings
from sparring.distributed import ray_cluster
from sparring.errors import ConfigError

SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


class Head(grpc.GenericRpcHandler):
    locked = True

    def service(self, details):
        return grpc.unary_unary_rpc_method_handler(self.answer)

    def answer(self, request, context):
        return context.abort(grpc.StatusCode.UNAUTHENTICATED, "") if self.locked else b""


@pytest.fixture
def join(monkeypatch):
    head = Head()
    server = grpc.server(ThreadPoolExecutor(1), [head])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", SWITCH):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setattr(ray_cluster, "find_spec", lambda name: name)
    cluster = {"workers": 1, "ray_address": address}
    settings = load_settings({"env_settings": {"env_path": "builtin:Basic"}, "cluster_settings": cluster})

    def run(*, version="2.52.0", locked=True, platform="linux", **variables):
        ray = SimpleNamespace(
            __version__=version,
            is_initialized=lambda: False,
            init=lambda **_: None,
            shutdown=lambda: None,
            get_runtime_context=lambda: SimpleNamespace(gcs_address=address),
        )
        head.locked = locked
        monkeypatch.setitem(sys.modules, "ray", ray)
        monkeypatch.setattr(ray_cluster, "sys", SimpleNamespace(platform=platform), raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with ray_cluster.connected(settings):
            pass

    yield run
    server.stop(0).wait()


@pytest.mark.parametrize("variables", [{"RAY_AUTH_MODE": "token"}, {"RAY_AUTH_TOKEN_PATH": "token.txt"}])
def test_a_token_is_refused_where_it_would_protect_nothing(join, variables):
    with pytest.raises(ConfigError, match=r"Ray 2\.51\.1 ignores it.*ray>=2\.52"):
        join(version="2.51.1", **variables)
    with pytest.raises(ConfigError, match="asks for no token"):
        join(locked=False, **variables)
    join(**variables)


def test_an_open_cluster_is_joined_with_a_warning_if_no_token_was_asked_for(join, caplog):
    join(locked=False, RAY_AUTH_MODE="disabled", RAY_AUTH_TOKEN="unused")

    assert "asks for no token" in caplog.text


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_windows_and_macos_are_told_how_to_have_several_nodes(join, caplog, platform):
    join()
    assert not caplog.text
    join(platform=platform)
    join(platform=platform, **{SWITCH: "1"})

    assert caplog.text.count(f"{SWITCH}=1") == 1
