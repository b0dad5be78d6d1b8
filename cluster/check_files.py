"""Check the cluster files against schemas. Nothing is contacted. `make lint-cluster` runs this.

The RayJob's own fields need KubeRay: `kubectl apply --dry-run=server -f cluster/rayjob.yaml`.
"""

from pathlib import Path
from typing import Any

import kubernetes_validate
from ray.autoscaler._private.util import fillout_defaults, validate_config
from ray.runtime_env import RuntimeEnv
from ruamel.yaml import YAML


def read(name: str) -> Any:
    return YAML(typ="safe").load(Path(__file__).with_name(name).read_text())


def main() -> None:
    RuntimeEnv(**read("runtime-env.yaml"))
    validate_config(fillout_defaults(read("aws.yaml")))
    job = read("rayjob.yaml")["spec"]
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    for template in (job["submitterPodTemplate"], *(group["template"] for group in groups)):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | template
        kubernetes_validate.validate(pod, "1.33", strict=True)
    print("runtime-env.yaml, aws.yaml and the pods of rayjob.yaml are valid.")


if __name__ == "__main__":
    main()
