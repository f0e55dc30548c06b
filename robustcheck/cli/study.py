"""`robustcheck study`."""

from argparse import Namespace

from robustcheck.cli.common import configuration, reported, users_module
from robustcheck.evaluation.run import Run
from robustcheck.studies.design import find_design
from robustcheck.studies.running import StudyRun


def main(options: Namespace) -> bool:
    for module in options.imports:
        users_module(module)
    project = configuration(options)
    name = project.typed_path(options.study) if options.study.endswith(".toml") else options.study
    study = StudyRun(Run(project.settings), find_design(name, project.root))
    if options.plan:
        print(study.plan)
        return True
    with reported(project) as results:
        try:
            study.sweeps  # noqa: B018
        finally:
            for entry in study.entries:
                results.add(entry)
    return True
