import os

from jr2_trio import Config, Git, GitCredential, Secret

config = Config(
    name="effects",
    git=Git(credentials=[GitCredential(match=os.environ["REPOS"])]),
    secrets=[Secret(name="CANARY"), Secret(name="PEER", env="JR2_INSTANCE_TOKEN")],
)
