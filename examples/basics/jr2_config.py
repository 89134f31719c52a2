"""An Instance of small Workflows. `fix` may work on any repository in the folder that REPOS names."""

import os

from jr2_trio import Config, Git, GitCredential

config = Config(name="basics", git=Git(credentials=[GitCredential(match=os.environ.get("REPOS", "/srv/git"))]))
