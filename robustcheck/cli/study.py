"""`robustcheck study`."""

from argparse import Namespace
from contextlib import closing

from robustcheck.cli.common import configuration, load_imports, reported
from robustcheck.session import Session
from robustcheck.studies.design import find_design
from robustcheck.studies.running import StudyRun


def main(options: Namespace) -> bool:
    if options.plan:
        with closing((project := configuration(options)).settings):
            print(_study(options, Session(project)).plan)
        return True
    with reported(options) as session:
        study = _study(options, session)
        try:
            study.sweeps  # noqa: B018
        finally:
            for entry in study.entries:
                session.results.add(entry)
    return True


def _study(options: Namespace, session: Session) -> StudyRun:
    load_imports(options)
    project = session.configuration
    name = project.typed_path(options.study) if options.study.endswith(".toml") else options.study
    return StudyRun(session.evaluator, find_design(name, project.root))
