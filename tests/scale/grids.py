"""One grid, for every way of running it."""

import pytest

SUITE = "{'gaussian_noise': [0.05, 0.5], 'dimming': [0.1, 0.9], 'salt_and_pepper': [0.1, 0.3]}"
MODELS = "[tint(Pure(), name='traced'), tint(name='opaque')]"
BODY = """
def test_cell(robustness): robustness.check(min_index=0.1)
def test_overall(robustness_summary): robustness_summary.check(min_index=0.5)
"""
_ROUNDED = ("loss", "calibration_error")


def assert_same(document, expected):
    """All but where and when it ran. A batch of another size can change the last digits of a score."""

    def split(document):
        figures = [*document["cells"], *(subject["clean"] for subject in document["subjects"])]
        exact = [{key: value for key, value in each.items() if key not in _ROUNDED} for each in figures]
        subjects = [(each["id"], each["weights_digest"], each["image_ids"]) for each in document["subjects"]]
        rest = [
            document[key] for key in ("verdict", "partial_reasons", "errors", "tests", "grids", "studies")
        ]
        return (exact, subjects, rest), [each[key] for each in figures for key in _ROUNDED]

    assert expected["cells"]
    assert split(document)[0] == split(expected)[0]
    assert split(document)[1] == pytest.approx(split(expected)[1], rel=1e-4, abs=1e-6)
