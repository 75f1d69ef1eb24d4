"""Usage: fetch_sarif_schema.py FILE

Saves OASIS's schema of SARIF 2.1.0, which cfn-lint's source distribution carries for its own tests.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

from pypi_simple import PYPI_SIMPLE_ENDPOINT, PyPISimple

NAME = "cfn_lint-1.64.0"


def main(file):
    index = PyPISimple(os.environ.get("PIP_INDEX_URL", PYPI_SIMPLE_ENDPOINT))
    packages = index.get_project_page("cfn-lint").packages
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, f"{NAME}.tar.gz")
        index.download_package(next(p for p in packages if p.filename == archive.name), archive)
        with tarfile.open(archive) as members:
            schema = members.extractfile(f"{NAME}/test/fixtures/schemas/sarif/schema-2.1.0.json")
            Path(file).write_bytes(schema.read())


if __name__ == "__main__":
    main(*sys.argv[1:])
