"""A study's output folder, and the detectors that it leaves there for use."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rdfs.disk.files import remove_partial_files, safe_name, writing
from rdfs.disk.outputs import OutputFolder, exclusive_folder
from rdfs.disk.steps import Steps
from rdfs.keys import Key, holds_secret
from rdfs.report.writer import report_files
from rdfs.selection import protected_copy
from rdfs.study.plan import Plan
from rdfs.study.settings import Study
from rdfs.study.subject import Subject

_USUAL_K = 30
# Any study may replace the files of an earlier one.
_RUN = "study"


@dataclass(frozen=True)
class StudyFolders:
    """What may be shared, and what may not. Each has its own ledger."""

    public: OutputFolder
    secret: OutputFolder


@contextmanager
def study_folder(steps: Steps, plan: Plan) -> Iterator[StudyFolders]:
    """Keeps other runs out of the folder around `steps`, and prepares it."""
    root, k = steps.folder.parent, _exported_k(plan.study)
    with exclusive_folder(root):
        public, secret = (OutputFolder(path, _RUN, force=None) for path in (root, root / "secret"))
        if not public.ledger:
            _adopt_stored_results(StudyFolders(public, secret))
        public.check(report_files({entrant.task for entrant in plan.entrants}), plan.inputs)
        for entrant in plan.entrants:
            name = _file_name(entrant.label, entrant.task)
            if holds_secret(entrant.detector):
                secret.check([name], plan.inputs)
            else:
                public.check([f"detectors/{name}"], plan.inputs)
            secret.check([_file_name(entrant.label, entrant.task, k)] if k else [], plan.inputs)
        with writing(steps.folder):
            # Steps show what a keyed detector reads, so only their owner may look.
            steps.folder.mkdir(0o700, exist_ok=True)
        for name in ("", "steps", "tables", "figures", "detectors", "secret"):
            remove_partial_files(root / name)
        # Anyone can derive the study's own keys, so the detectors to use get a real one.
        if k and not _key_file(steps).exists():
            Key.generate().save(_key_file(steps))
        yield StudyFolders(public, secret)
        public.close(keep_ownership=True)
        secret.close(keep_ownership=True)


def _adopt_stored_results(folders: StudyFolders) -> None:
    """In a study's folder that has no ledger, its results say which files are its own."""
    root = folders.public.path
    try:
        results = json.loads((root / "results.json").read_bytes())
        version = f"rdfs {results['about']['rdfs']} ·".encode()
        exported = {_file_name(row["detector"], row["task"]) for row in results["clean"]}
        names = {"results.json", *results["files"], *(f"detectors/{name}" for name in exported)}
    except (OSError, ValueError, KeyError, TypeError):
        return
    with suppress(OSError):
        if version in (root / "report.html").read_bytes():
            names.add("report.html")
    for path in [*root.glob("*.*"), *root.glob("*/*.*")]:
        if (name := path.relative_to(root).as_posix()) in names:
            folders.public.claim(name, path.read_bytes())
    for path in folders.secret.path.glob("*.safetensors"):
        if {path.name, f"{path.name.rpartition('-k')[0]}.safetensors"} & exported:
            folders.secret.claim(path.name, path.read_bytes())


def export(subject: Subject, task: str, folders: StudyFolders) -> None:
    name, data = _file_name(subject.label, task), subject.detector.to_bytes()
    if holds_secret(subject.detector):
        folders.secret.write(name, data, secret=True)
        folders.public.remove(f"detectors/{name}")
    else:
        folders.public.write(f"detectors/{name}", data)
    if protected := protected_file(subject):
        name = _file_name(subject.label, task, _exported_k(subject.study))
        folders.secret.write(name, protected.read_bytes(), secret=True)


def _file_name(label: str, task: str, k: int | None = None) -> str:
    return safe_name(f"{label}-{task}") + (f"-k{k}" if k else "") + ".safetensors"


def protected_file(subject: Subject) -> Path | None:
    """The step that holds the detector under the real key, if the study has a K for it."""
    if not (k := _exported_k(subject.study)):
        return None
    key = Key.load(_key_file(subject.steps))
    path = subject.steps.path("protected", *subject.head_inputs(k), key.derive(b"rdfs/step"))
    if not path.exists():
        fitting = (subject.cached_features, [key], k, subject.recipe, subject.study.seed)
        protected_copy(subject.detector, subject.data, *fitting).save(path, force=True)
    return path


def _exported_k(study: Study) -> int | None:
    sizes = (k for k in study.k if isinstance(k, int))
    return min(sizes, key=lambda k: abs(k - _USUAL_K), default=None)


def _key_file(steps: Steps) -> Path:
    return steps.folder.parent / "secret" / "rdfs.key"
