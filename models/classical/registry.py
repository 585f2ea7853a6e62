"""The classical detectors by name."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from rdfs.errors import look_up
from rdfs.models.classical.family import Family
from rdfs.models.classical.learner import Learner
from rdfs.models.classical.spam import Spam
from rdfs.models.classical.svm import Svm
from rdfs.settings import build


@dataclass(frozen=True)
class Classical:
    """A feature family with a head. `paper` holds the settings of that preset."""

    summary: str
    family: type[Family]
    learner: type[Learner]
    paper: Mapping[str, Any] = field(default_factory=dict)

    def parts(self, settings: Mapping[str, Any]) -> tuple[Family, Learner]:
        """The family and the learner that one flat table of settings describes."""
        kinds = (self.family, self.learner)
        owners = {each.name: kind for kind in kinds for each in fields(kind)}
        own: dict[type, dict[str, Any]] = {kind: {} for kind in kinds}
        for name, value in settings.items():
            own[look_up("setting", name, owners)][name] = value
        family = build(self.family, own[self.family], "features")
        return family, build(self.learner, own[self.learner], "head")

    def completed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """With every default written out, so that a stored file never depends on one."""
        family, learner = self.parts(settings)
        return asdict(family) | asdict(learner)


CLASSICAL = {
    "spam-svm": Classical("An SVM on 686 SPAM features.", Spam, Svm, paper={"root": False}),
}
