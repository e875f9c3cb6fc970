"""Check the cluster files against their schemas, without launching anything."""

import argparse
import gzip
import json
from pathlib import Path

import jsonschema
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config


def check(file: Path, rayjob_schema: Path) -> None:
    config = yaml.safe_load(file.read_text())
    if config.get("kind") == "RayJob":
        jsonschema.validate(config, json.loads(gzip.decompress(rayjob_schema.read_bytes())))
    else:
        validate_config(prepare_config(config))  # `ray up` makes the same check.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rayjob_schema", type=Path, help="the JSON Schema of KubeRay's RayJob, gzipped")
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    for file in arguments.files:
        try:
            check(file, arguments.rayjob_schema)
        except jsonschema.ValidationError as error:
            parser.exit(1, f"{file}: {error.json_path}: {error.message}\n")
        print(f"{file} is valid")


if __name__ == "__main__":
    main()
