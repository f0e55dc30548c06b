"""`robustcheck study`."""

from argparse import Namespace
from contextlib import closing

from robustcheck.cli.common import configuration, load_imports, reported
from robustcheck.configuration import Configuration
from robustcheck.reporting.replaying import start_run
from robustcheck.studies.design import find_design
from robustcheck.studies.running import StudyRun


def main(options: Namespace) -> bool:
    project = configuration(options)
    if options.plan:
        with closing(project.settings):
            print(_study(options, project).plan)
        return True
    with reported(project) as results:
        study = _study(options, project)
        try:
            study.sweeps  # noqa: B018
        finally:
            for entry in study.entries:
                results.add(entry)
    return True


def _study(options: Namespace, project: Configuration) -> StudyRun:
    load_imports(options)
    name = project.typed_path(options.study) if options.study.endswith(".toml") else options.study
    return StudyRun(start_run(project.settings), find_design(name, project.root))
