"""Studies: detectors × attacks × defences, from one file to one report."""

from rdfs.study.run import run_study

__all__ = ["run_study"]
