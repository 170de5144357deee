"""The server through other people's tools, and the clients that the docs show."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

TRUTH = [2, 9, 7, 10, 4, 0, 5, 8, 1, 6, 3]
DOCUMENTED = "127.0.0.1:8080"


@pytest.fixture(scope="module")
def address(start_server):
    return start_server().removeprefix("http://")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **({"cwd": ROOT} | options))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def side(name):
    photo = base64.b64encode((ROOT / f"examples/{name}.jpg").read_bytes()).decode()
    return {"image": photo, "keypoints": json.loads((ROOT / f"examples/{name}.json").read_text())}


def test_the_python_clients_in_the_docs(address, tmp_path):
    run(
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        "-Iproto",
        f"--python_out={tmp_path}",
        f"--grpc_python_out={tmp_path}",
        "edsgm/v1/matcher.proto",
    )
    clients = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    assert len(clients) == 2
    for client in clients:
        (tmp_path / "client.py").write_text(client.replace(DOCUMENTED, address))
        assert json.loads(run(sys.executable, tmp_path / "client.py")) == TRUTH


def test_grpcurl_finds_the_services_by_reflection(address):
    assert {"edsgm.v1.Matcher", "grpc.health.v1.Health"} <= set(run("grpcurl", "-plaintext", address, "list").split())
    assert json.loads(run("grpcurl", "-plaintext", address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    sides = {"source": side("astronaut"), "target": side("hopper")}
    for each in sides.values():
        each["keypoints"] = [{"x": x, "y": y} for x, y in each["keypoints"]]
    answer = run(
        "grpcurl", "-plaintext", "-emit-defaults", "-d", "@", address, "edsgm.v1.Matcher/Match", input=json.dumps(sides)
    )
    assert [match["target"] for match in json.loads(answer)["matches"]] == TRUTH


def test_schemathesis_finds_no_fault(address, tmp_path):
    """A schema cannot say that a string is a photo, so valid-looking requests may be refused."""
    schemathesis = Path(sys.executable).with_name("schemathesis")
    checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    run(
        schemathesis,
        "run",
        f"http://{address}/openapi.json",
        *checks,
        "--seed",
        "0",
        "--max-examples",
        "50",
        cwd=tmp_path,
    )


def test_real_answers_fit_the_openapi_document(address):
    import schemathesis

    schema, pair = schemathesis.openapi.from_url(f"http://{address}/openapi.json"), [side("astronaut"), side("hopper")]
    for path, body in {
        "/match": {"source": pair[0], "target": pair[1], "return_matrix": True},
        "/transfer": {"source": pair[0], "target": {"image": pair[1]["image"]}},
        "/learn": {"sources": [pair[0] | {"keypoints": [None, *pair[0]["keypoints"][1:]]}]},
        "/match/set": {"images": [*pair, pair[0] | {"keypoints": pair[0]["keypoints"][:5]}]},
    }.items():
        assert (
            schema[path]["POST"].Case(body=body, media_type="application/json").call_and_validate().status_code == 200
        )
