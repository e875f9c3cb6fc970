"""`place` runs a test on a disk, on S3 and on Google Cloud Storage. `bucket` leaves out the disk."""

import uuid
from typing import NamedTuple

import pytest
from pyarrow import fs

from tests.s3 import Store

SERVED = [pytest.param(kind, marks=pytest.mark.server) for kind in ("s3", "gs")]


class Place(NamedTuple):
    store: Store
    uri: str


def new_place(request):
    if request.param == "disk":
        return Place(Store(fs.LocalFileSystem()), str(request.getfixturevalue("tmp_path") / "place"))
    if request.param == "s3":
        return Place(request.getfixturevalue("store"), request.getfixturevalue("prefix"))
    return Place(request.getfixturevalue("gcs"), f"gs://bucket/{uuid.uuid4().hex}")


place = pytest.fixture(new_place, params=["disk", *SERVED], name="place")
bucket = pytest.fixture(new_place, params=SERVED, name="bucket")
