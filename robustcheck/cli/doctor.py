"""`robustcheck doctor`. Its output is for a bug report, so it holds no paths."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import torch
from tabulate import tabulate

from robustcheck.cli.common import configuration
from robustcheck.cli.examination import Finding, checks
from robustcheck.errors import listing
from robustcheck.files import without_folders
from robustcheck.models.devices import choose_device, describe_device
from robustcheck.models.feeding import lane_pool
from robustcheck.results.provenance import machine, versions


def main(options: Namespace) -> bool:
    device = choose_device(configuration(options).settings.device)
    print(tabulate(_facts(device).items(), tablefmt="plain"), end="\n\n", flush=True)
    # On one thread, speeds can be compared among machines, and busy cores do not stall each operation.
    with lane_pool(torch.get_num_threads()) as pool:
        rows = [(name, *pool.submit(_examined, check).result()) for name, check in checks(device).items()]
    headers = ["check", "difference", "limit", "images a second, one thread", "result"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".1e", "g", ",.0f")))
    failed = [row[0] for row in rows if row[-1] != "ok"]
    print(f"\nFailed: {listing(failed)}." if failed else f"\nAll {len(rows)} checks passed on {device}.")
    return not failed


def _examined(check: Callable[[], Finding]) -> tuple[float | None, float | None, float | None, str]:
    try:
        finding = check()
    except Exception as error:  # The other checks may show how far the fault reaches.
        reason = without_folders(str(error).strip().partition("\n")[0])
        return None, None, None, f"{type(error).__name__}: {reason[:200]}"
    return *finding, "ok" if finding.gap <= finding.limit else "DIFFERS"


def _facts(device: torch.device) -> dict[str, str]:
    facts = versions()
    for name in ("scipy", "onnxruntime", "onnxruntime-gpu", "ray"):
        with suppress(PackageNotFoundError):
            facts[name] = version(name)
    facts["platform"] = f"{machine()}, {torch.backends.cpu.get_cpu_capability()}"
    facts["device"] = describe_device(device)
    facts["CUDA"] = f"{torch.version.cuda or 'not in this torch'}, {torch.cuda.device_count()} GPUs"
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        facts["GPU"] = f"capability {gpu.major}.{gpu.minor}, {gpu.total_memory / 2**30:.0f} GB"
        facts["cuDNN"] = str(torch.backends.cudnn.version())
    if torch.backends.mps.is_available() and device.type != "mps":
        facts["MPS"] = "present: check it with --device mps"
    return facts
