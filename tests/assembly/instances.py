"""Writing small Instances."""

from textwrap import dedent

CONFIG = 'from jr2_trio import Config\n\nconfig = Config(name="test")\n'
DONE = 'from jr2_trio import Machine\n\nmachine = Machine("m")\nmachine.final("done")\n'


def write(root, files):
    for name, content in ({"jr2_config.py": CONFIG} | files).items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())
    return root
