import shutil
import subprocess

from tests.support.distributions import ROOT


def test_the_core_and_a_plugin_install_from_a_git_url(clean, tmp_path_factory, redis_server):
    repository = tmp_path_factory.mktemp("git") / "agent-reach"  # a copy, so that uncommitted work is tested too
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in "init --quiet", "add .", "commit --quiet --no-gpg-sign --message Test":
        subprocess.run([*git, *command.split()], check=True)

    url = f"git+{repository.as_uri()}"
    clean.install(url, f"{url}#subdirectory=plugins/reach-redis")
    assert len([*clean.bin.parent.glob("lib/*/site-packages/reach_*/direct_url.json")]) == 2
    clean.configure(storage=redis_server.url, namespace="git")
    assert clean.run("run", "count", "one two").stdout == "2\n"
