"""Print the oldest release that setup.cfg admits of each package that the tests need."""

import configparser
from pathlib import Path

config = configparser.ConfigParser()
config.read(Path(__file__).parents[1] / "setup.cfg", encoding="utf-8")
wanted = config["options"]["install_requires"] + "\n" + config["options.extras_require"]["test"]
for line in filter(None, wanted.splitlines()):
    # torch pins the Triton that it was built with.
    if not line.startswith("triton"):
        print(line.replace(">=", "=="))
