"""Gates that need outside data run only when -m or a file name asks for them."""

import pytest

OPTIONAL = {
    **dict.fromkeys(("cifar10", "architecture", "pollution", "full_studies"), "[--robust-data cifar10=PATH]"),
    "imagenet": "--robust-data imagenet=PATH",
}
LEFT_OUT = pytest.StashKey[set[str]]()


def pytest_collection_modifyitems(session, config, items):
    dropped = {
        item: marker
        for item in items
        for marker in OPTIONAL
        if item.get_closest_marker(marker)
        and not config.option.markexpr
        and not session.isinitpath(item.path)
    }
    config.stash[LEFT_OUT] = set(dropped.values())
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_terminal_summary(terminalreporter, config):
    for marker in sorted(config.stash.get(LEFT_OUT, ())):
        terminalreporter.write_line(f"Not selected: pytest benchmarks/ -m {marker} {OPTIONAL[marker]}")
