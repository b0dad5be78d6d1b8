"""A dry run's and a preflight's results, as the terminal shows them."""

from typing import Any

from rich.filesize import decimal as size

from raysearch.cli.console import say
from raysearch.cli.printing import print_table
from raysearch.results.wording import GAP_NAMES, confirmable_text, duration


def print_plan(plan: dict[str, Any]) -> None:
    memory = plan["memory_per_worker"]
    device = "GPU" if plan["gpus_per_worker"] else "CPU"
    parts = ", ".join(
        f"{name} {size(used)}" for name, used in memory.items() if used and name not in ("total", "offloaded")
    )
    offloaded = f"; {size(memory['offloaded'])} more on the CPU" if memory["offloaded"] else ""
    rows = [
        (
            "Probes",
            f"{plan['probes']}, in about {size(plan['probe_memory'])} of memory and "
            f"{size(plan['probe_scratch_bytes'])} of temporary disk",
        ),
        ("Trials", f"{plan['trials']}, of which {plan['trials_at_once']} fit at once"),
        (
            "Each step",
            f"{plan['workers']} {device} worker(s) x {plan['accumulation']} micro-batch(es) "
            f"of {plan['micro_batch_size']}",
        ),
        (
            "Each trial",
            f"at most {plan['steps_per_trial']:,} steps and {plan['evaluations_per_trial']:,} evaluations",
        ),
        ("Parameters", f"{plan['parameters']:,}, and {plan['trainable_parameters']:,} trainable"),
        ("Memory per worker", f"about {size(memory['total'])}: {parts}{offloaded}"),
        ("On another machine", f"at least {size(plan['least_memory_per_worker'])}, since steps adapt to the memory"),
        ("Feature cache", size(plan["cache_bytes"])),
        (
            "Checkpoints",
            f"{size(plan['checkpoint_bytes'])} each, at most {size(plan['run_folder_bytes'])} in all",
        ),
    ]
    print_table("The plan. Nothing was trained or written.", ("", ""), rows)
    for note in plan["notes"]:
        say(f"Note: {note}")
    say(confirmable_text(plan["smallest_confirmable_gap"], GAP_NAMES[plan["measure"]]))


def print_preflight(result: dict[str, Any]) -> None:
    if result["gpu_hours"]:
        cost = f"{result['gpu_hours']:.3g} GPU hours"
    else:
        cost = f"{result['worker_hours']:.3g} worker hours on CPUs"
    say(f"The preflight passed: {result['trials_at_once']} trial(s) trained, saved, reloaded and went on.")
    say(
        f"A step takes {result['seconds_per_step']:.2f} s, "
        f"and a dev evaluation {duration(result['seconds_per_evaluation'])}."
    )
    say(
        f"If no trial stops early, the {result['trials']} trials take {cost}, "
        f"or {duration(3600 * result['wall_hours'])} on this cluster. Start-up and encoding the audio once come on top."
    )
