"""`jr2 completion`."""

from typing import Literal

from .main import build_app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a shell's completion script.

    For bash, put `source <(jr2 completion bash)` in ~/.bashrc. For zsh, save it as `_jr2` in a folder on
    $fpath. For fish, save it as ~/.config/fish/completions/jr2.fish.

    Parameters
    ----------
    shell
        Which shell.
    """
    print(build_app().generate_completion(shell=shell))
