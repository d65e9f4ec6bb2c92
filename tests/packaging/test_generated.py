"""Each package from `reach new` installs, passes its own tests and does what its README says."""

import json
import re
import subprocess
import tomllib

from tests.support.model_server import ModelServer

KINDS = ["agent", "adapter", "escalator", "metrics"]


def test_every_kind_installs_passes_its_tests_and_works(clean, monkeypatch):
    clean.install("reach-scaffold")
    folders = {kind: clean.folder / clean.run("new", kind, f"My {kind}").stdout.strip() for kind in KINDS}
    clean.install(*(f"--editable={folder}[test]" for folder in folders.values()))
    assert clean.plugins() > {folder.name for folder in folders.values()}

    subprocess.run([clean.bin / "pytest", "-q"], check=True)
    for folder in folders.values():
        [table] = re.findall(r"```toml\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
        clean.configure(**tomllib.loads(table.replace("ANOTHER_AGENT", "ask")))

    monkeypatch.setenv("MY_ADAPTER_API_KEY", "the-key-of-this-test")
    with ModelServer(lambda request: f"You said {request.user}") as server:
        clean.configure(models={"default": clean.settings["models"]["default"] | {"base_url": f"{server.url}/v1"}})
        assert clean.run("run", "both", "small agents").stdout == "You said words: 2, longest: agents\n"
    assert server.requests[0].headers["authorization"] == "Bearer the-key-of-this-test"

    (clean.folder / "below").mkdir()
    elsewhere = subprocess.run([clean.bin / "reach", "run", "my_agent", " "], cwd=clean.folder / "below")
    assert elsewhere.returncode == 1
    assert "the text has no words" in (clean.folder / "notices.log").read_text()
    calls = [json.loads(line) for line in (clean.folder / "calls.jsonl").read_text().splitlines()]
    assert {call["agent"]: call["tokens"] for call in calls} == {"my_agent": 0, "my_agent.split": 0, "ask": 15}
