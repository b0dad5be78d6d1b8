"""Send a search to a Ray cluster with `ray job submit`.

    python cluster/submit.py recommended-cpu --set data.manifest=MANIFEST --out RUN

Only the package, the checked spec and the code of your own that it names are uploaded. Every node must reach the data
and the run folder, at the same paths or by s3:// addresses, and needs raysearch's `train` dependencies,
in its Python or from --runtime-env.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import raysearch
from raysearch import user_code
from raysearch.config.loading import load_spec
from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spec")
    parser.add_argument("--out", required=True, metavar="RUN")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--address", default="http://127.0.0.1:8265", help="the cluster's dashboard (%(default)s)")
    parser.add_argument("--runtime-env", metavar="FILE", help="such as cluster/runtime-env.yaml")
    parser.add_argument("--preflight", action="store_true", help="prove the cluster, and do not search")
    parser.add_argument("--no-wait", action="store_true", help="return once the job is submitted")
    return parser


def fill_working_folder(folder: Path, spec: Spec, command: list[str]) -> None:
    """Write what the job needs: the package, the user's code, the spec, and `job.sh`, which runs `command`."""
    package = Path(raysearch.__file__).parent
    shutil.copytree(package, folder / "raysearch", ignore=shutil.ignore_patterns("__pycache__"))
    for name in spec.code:
        if user_code.is_installed(name):
            continue
        for path, content in user_code.source_files(name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
    (folder / "spec.yaml").write_text(spec.model_dump_json(indent=1), encoding="utf-8")  # JSON is YAML
    # Ray hands its command line to a shell, so the user's paths go into a file, quoted.
    (folder / "job.sh").write_text(f"exec {shlex.join(command)}\n", encoding="utf-8")


def main() -> int:
    parser = argument_parser()
    arguments = parser.parse_args()
    try:
        spec = load_spec(arguments.spec, arguments.set)
        out = RunFolder(arguments.out).location
    except UserError as error:
        parser.exit(2, f"Error: {error}\n")

    search = ["python", "-m", "raysearch", "search", "spec.yaml", "--out", out]
    if arguments.preflight:
        search.append("--preflight")
    with tempfile.TemporaryDirectory() as folder:
        fill_working_folder(Path(folder), spec, search)
        job = f"raysearch-{time.strftime('%m%d-%H%M')}-{uuid.uuid4().hex[:4]}"
        cluster = ["--address", arguments.address]
        print("Follow:", shlex.join(["ray", "job", "logs", "--follow", *cluster, job]))
        print("Stop:  ", shlex.join(["ray", "job", "stop", *cluster, job]))
        print("Status:", shlex.join(["raysearch", "status", "--follow", out]))
        print("Sending the same command again resumes the search.", flush=True)
        submit = ["job", "submit", *cluster, "--submission-id", job, "--working-dir", folder]
        if arguments.runtime_env:
            submit += ["--runtime-env", arguments.runtime_env]
        if arguments.no_wait:
            submit.append("--no-wait")
        return subprocess.run([sys.executable, "-m", "ray.scripts.scripts", *submit, "--", "sh", "job.sh"]).returncode


if __name__ == "__main__":
    sys.exit(main())
