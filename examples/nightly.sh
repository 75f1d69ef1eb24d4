#!/usr/bin/env bash
# Usage: nightly.sh [PYTEST-ARGUMENT...]
# Runs a test suite under cushadow, and leaves its logs and a report in each format in $RESULTS.
# With $BASELINE, the logs of an earlier night, findings that are in there do not fail the run.
set -uo pipefail
python=${PYTHON:-python3}
results=${RESULTS:-cushadow-results}

"$python" -m cushadow doctor || exit
mkdir -p "$results/logs" && rm -f "$results"/logs/*.jsonl || exit

options="json='$results/logs/%h-%p.jsonl'"
judge=()
if [[ -n ${BASELINE:-} ]]; then
  # Only the report can tell known findings from new ones, so they must fail no test.
  options+=:report_only=1
  judge=("--baseline=$BASELINE")
fi
"$python" -m pytest --cushadow --cushadow-options="$options" --junitxml="$results/tests.xml" "$@"
tests=$?

report() { "$python" -m cushadow report "${judge[@]}" --format="$1" "$results/logs"; }
report html >"$results/report.html"
report sarif >"$results/report.sarif"
report junit >"$results/report.xml"
report text | tee "$results/report.txt" && exit "$tests"
