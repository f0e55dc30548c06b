"""What several commands need: the project's configuration, the user's code and the terminal."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from robustcheck.cli.parser import DATA_DETAILS, METHOD_KEYS, MODEL_DETAILS
from robustcheck.configuration import Configuration, nearest_project
from robustcheck.data.spec import Data
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.models.spec import SCHEMES, Model
from robustcheck.reporting.terminal import terminal_lines
from robustcheck.session import Session

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}


def configuration(options: Namespace) -> Configuration:
    return Configuration(nearest_project(Path.cwd()), Path.cwd(), lambda name: getattr(options, name, None))


@contextmanager
def reported(options: Namespace) -> Iterator[Session]:
    """Print and write the results however the run ends: the last run's green report must not stay."""
    session = Session(configuration(options))
    session.withdraw_report()
    try:
        with session.running():
            yield session
    finally:
        document, last, problem = session.finish(is_comparison_due=False)
        lines = (
            [*terminal_lines(document.model_copy(update={"errors": []}), markup)] if document.cells else []
        )
        try:
            lines += [*session.report(document), *last]
        finally:
            for line in lines:
                print(line)
    if problem:
        raise problem


def load_imports(options: Namespace) -> None:
    for module in options.imports:
        _users_module(module)


def _users_module(name: str) -> ModuleType:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        return import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise RobustcheckError(f"Cannot import {name!r} from {here}: {error}.") from error
    except SystemExit:
        raise RobustcheckError(
            f'Importing {name!r} ends the program. Put its script under if __name__ == "__main__".'
        ) from None


def users_object(text: str) -> Any:
    module, colon, name = text.partition(":")
    if not colon:
        raise RobustcheckError(f"Name your own code as MODULE:NAME, got {text!r}.")
    if name not in (known := vars(_users_module(module))):
        raise unknown(f"name in {module}:", name, (each for each in known if not each.startswith("_")))
    return known[name]


def is_users_code(source: str) -> bool:
    module, _, name = source.partition(":")
    return module not in SCHEMES and name.isidentifier()


def given_options(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def model_details(options: Namespace) -> dict[str, Any]:
    details = given_options(options, MODEL_DETAILS)
    if details and not options.models:
        raise RobustcheckError(
            f"--{min(details).replace('_', '-')} describes the model of --models. Give both."
        )
    return details


def typed_models(options: Namespace, project: Configuration) -> list[Model] | None:
    """Paths that were typed start at the working directory."""
    details = model_details(options)
    if "checkpoint" in details:
        details["checkpoint"] = project.typed_path(details["checkpoint"])
    if "transform" in details:
        details["transform"] = users_object(details["transform"])

    def source(text: str) -> object:
        if ":" not in text and not text.lower().endswith(".onnx"):
            kinds = ", ".join(f"{scheme}:NAME" for scheme in SCHEMES)
            raise RobustcheckError(f"A model must be {kinds}, FILE.onnx or MODULE:CLASS, got {text!r}.")
        if not is_users_code(text):
            return project.typed_path(text) if text.lower().endswith(".onnx") else text
        return users_object(text)

    return [Model(source(text), **details) for text in options.models] if options.models else None


def data_details(options: Namespace) -> dict[str, Any]:
    details = given_options(options, DATA_DETAILS)
    if details and not options.data:
        raise RobustcheckError(f"--{min(details).replace('_', '-')} describes the data of --data. Give both.")
    if len(details.get("label_column", [])) == 1:
        details["label_column"] = details["label_column"][0]
    return details


def typed_data(options: Namespace, project: Configuration) -> object:
    from robustcheck.data.named import NAMES

    details, text = data_details(options), options.data
    is_name = text in (None, *NAMES, *project.settings.data_paths) or project.here == project.root
    source = text if is_name else project.typed_path(text)
    if project.here != project.root and (folder := details.get("image_folder")):
        details["image_folder"] = typed if (typed := project.typed_path(folder)).is_dir() else folder
    return Data(source, **details) if details else source


def typed_method(options: Namespace) -> dict[str, Any]:
    given = given_options(options, METHOD_KEYS)
    return given | ({"metric": users_object(options.metric)} if ":" in (options.metric or "") else {})


def markup(text: str, **styles: bool) -> str:
    if os.environ.get("NO_COLOR") or not (sys.stdout.isatty() or os.environ.get("FORCE_COLOR")):
        return text
    return f"\x1b[{';'.join(str(_STYLES[name]) for name in styles)}m{text}\x1b[0m"
