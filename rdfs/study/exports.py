"""A study's output folder, and the detectors that it leaves there for use."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rdfs.core.disk.files import remove_partial_files, safe_name, writing
from rdfs.core.disk.outputs import OutputFolder, exclusive_folder
from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.keys import Key, holds_secret
from rdfs.report.study import RUN, report_files
from rdfs.study.detector_run import DetectorRun
from rdfs.study.plan import Plan
from rdfs.study.settings import Study
from rdfs.training.heads import protected_copy

_USUAL_K = 30


@dataclass(frozen=True)
class StudyFolders:
    """What may be shared, and what may not. Each has its own ledger."""

    public: OutputFolder
    secret: OutputFolder


@contextmanager
def study_folder(cache: ResultCache, plan: Plan) -> Iterator[StudyFolders]:
    """Keeps other runs out of the folder around the cache, and prepares it."""
    root, k = cache.folder.parent, _exported_k(plan.study)
    with exclusive_folder(root):
        public, secret = (OutputFolder(path, RUN, force=None) for path in (root, root / "secret"))
        if not public.ledger:
            _adopt_stored_results(StudyFolders(public, secret))
        public.check(report_files({spec.task for spec in plan.specs}), plan.inputs)
        for spec in plan.specs:
            name = _file_name(spec.label, spec.task)
            if holds_secret(spec.detector):
                secret.check([name], plan.inputs)
            else:
                public.check([f"detectors/{name}"], plan.inputs)
            secret.check([_file_name(spec.label, spec.task, k)] if k else [], plan.inputs)
        with writing(cache.folder):
            # Steps show what a keyed detector reads, so only their owner may look.
            cache.folder.mkdir(0o700, exist_ok=True)
        for name in ("", "steps", "tables", "figures", "latex", "detectors", "secret"):
            remove_partial_files(root / name)
        # Anyone can derive the study's own keys, so the detectors to use get a real one.
        if k and not _key_file(cache).exists():
            Key.generate().save(_key_file(cache))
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


def export(run: DetectorRun, task: str, folders: StudyFolders) -> None:
    name, data = _file_name(run.label, task), run.detector.to_bytes()
    if holds_secret(run.detector):
        folders.secret.write(name, data, secret=True)
        folders.public.remove(f"detectors/{name}")
    else:
        folders.public.write(f"detectors/{name}", data)
    if protected := protected_file(run):
        name = _file_name(run.label, task, _exported_k(run.study))
        folders.secret.write(name, protected.read_bytes(), secret=True)


def _file_name(label: str, task: str, k: int | None = None) -> str:
    return safe_name(f"{label}-{task}") + (f"-k{k}" if k else "") + ".safetensors"


def protected_file(run: DetectorRun) -> Path | None:
    """The step that holds the detector under the real key, if the study has a K for it."""
    if not (k := _exported_k(run.study)):
        return None
    key = Key.load(_key_file(run.cache))
    path = run.cache.path("protected", *run.head_inputs(k), key.derive(b"rdfs/step"))
    if not path.exists():
        fitting = (run.cached_features, [key], k, run.recipe, run.study.seed)
        protected_copy(run.split, run.data, *fitting).save(path, force=True)
    return path


def _exported_k(study: Study) -> int | None:
    sizes = (k for k in study.k if isinstance(k, int))
    return min(sizes, key=lambda k: abs(k - _USUAL_K), default=None)


def _key_file(cache: ResultCache) -> Path:
    return cache.folder.parent / "secret" / "rdfs.key"
