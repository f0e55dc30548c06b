name: Robustness

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"  # 3.15 works too, but ONNX Runtime has no build for it yet.
      - name: Install
        env:
          REQUIREMENT: <requirement>
        run: |
          if [ -f requirements.txt ]; then pip install -r requirements.txt; fi
          pip install "${REQUIREMENT:?Set the repository variable ROBUSTCHECK_REQUIREMENT}"

      # Any earlier cache will do: an outcome is reused only for the same model, image and corruption.
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: |
            .robustcheck_cache
            ~/.cache/huggingface
          key: robustcheck-${{ runner.os }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: robustcheck-${{ runner.os }}-

      # If the model's weights or the images are not in the repository, fetch them here.
      - name: Gate
        run: python -m pytest test_robustness.py --robust-quick --robust-report=reports/robustness

      # Also after a failure or a cancellation, so that the next run resumes.
      - uses: actions/cache/save@v5
        if: always() && steps.cache.outcome == 'success'
        with:
          path: |
            .robustcheck_cache
            ~/.cache/huggingface
          key: ${{ steps.cache.outputs.cache-primary-key }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: robustness-report
          path: reports/robustness
