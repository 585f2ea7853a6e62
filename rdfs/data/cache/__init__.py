"""Keeps what was read from each photo on disk, so that a file is decoded once for a job."""

from rdfs.data.cache.reading import read_all
from rdfs.data.cache.records import Loaded, Reader, Record

__all__ = ["Loaded", "Reader", "Record", "read_all"]
