"""Check the cluster files against their tools' own schemas. Nothing is contacted.

    python cluster/check_files.py [--rayjob-crd ray.io_rayjobs.yaml]

KubeRay's schema is in its repository, under ray-operator/config/crd/bases. Without it the RayJob is not checked.
"""

import argparse
from pathlib import Path
from typing import Any

import jsonschema
import yaml
from ray.autoscaler._private.util import validate_config
from ray.runtime_env import RuntimeEnv

HERE = Path(__file__).parent


def read(path: Path) -> Any:
    return yaml.safe_load(path.read_text())


def closed(schema: Any) -> Any:
    """Kubernetes refuses a field that a schema does not list; JSON Schema must be told to."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return (
        {"additionalProperties": False} | inner if schema.get("type") == "object" and "properties" in inner else inner
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rayjob-crd", type=Path)
    crd = parser.parse_args().rayjob_crd
    RuntimeEnv(**read(HERE / "runtime-env.yaml"))
    validate_config(read(HERE / "aws.yaml"))
    print("runtime-env.yaml and aws.yaml are valid.")
    if crd:
        (version,) = (version for version in read(crd)["spec"]["versions"] if version["name"] == "v1")
        jsonschema.validate(read(HERE / "rayjob.yaml"), closed(version["schema"]["openAPIV3Schema"]))
    print("rayjob.yaml is valid." if crd else "rayjob.yaml was not checked: it needs --rayjob-crd.")


if __name__ == "__main__":
    main()
