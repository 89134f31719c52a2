import os

from jr2_trio import Config, Git, GitCredential, Secret

config = Config(
    name="soak",
    git=Git(credentials=[GitCredential(match=os.environ["SOAK_FOLDER"])]),
    secrets=[Secret(name="SOAK_TOKEN")],
)
