"""Instances and repositories for tests to run on."""

import shutil
import subprocess
import textwrap
from pathlib import Path

TEMPLATE = Path(__file__).parent / "instance"
MODEL_KEY = "scripted-model-key"

_GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.read_text() if isinstance(text, Path) else textwrap.dedent(text))
    return root


def write_instance(root, files):
    """An Instance of these files, each as text or as a Path to copy. It gets a config if it has none."""
    config = 'from jr2_trio import Config\n\nconfig = Config(name="conformance")\n'
    return write_files(root, {"jr2_config.py": config, **files})


def write_shared_instance(root, *, model_url, repos_url, more=""):
    """The Instance in `instance/`, with a config that points at the tests' own model and repositories."""
    shutil.copytree(TEMPLATE, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    config = f"""\
        from jr2_trio import Caller, Config, Git, GitCredential, Provider

        config = Config(
            name="conformance",
            git=Git(credentials=[GitCredential(match={repos_url.split("://")[-1]!r})]),
            providers=[
                Provider(
                    name="anthropic",
                    api="anthropic-messages",
                    base_url={model_url!r},
                    key="ANTHROPIC_API_KEY",
                )
            ],
            {more}
        )
    """
    return write_files(root, {"jr2_config.py": config})


def git(folder, *arguments):
    done = subprocess.run([*_GIT, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_origin(path, files):
    """A bare repository at `path`, whose `main` has one commit of these files."""
    seed = write_files(path.with_suffix(".seed"), files)
    git(seed, "init", "--quiet", "--initial-branch=main")
    git(seed, "add", ".")
    git(seed, "commit", "--quiet", "--message=Begin")
    git(seed, "clone", "--quiet", "--bare", ".", str(path))
    shutil.rmtree(seed)
    return path
