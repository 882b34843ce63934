"""Where a checkpoint is and what it is called: small, immutable, and all that travels to workers."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Branch:
    repo: str
    revision: str = "main"

    def __str__(self) -> str:
        return f"{self.repo}@{self.revision}"


Source = Branch | Path
Labels = tuple[str, str, int, int]


@dataclass(frozen=True, slots=True)
class Spec:
    family: str
    size: str
    seed: int
    step: int
    source: Source  # a path is a folder, or a nanoGPT or gigaGPT file
    model_name: str  # the same along a run, but for suites that have a repo per step
    tokenizer: Source | None = None  # where it is not with the weights
    base: Source | None = None  # the model under a PEFT adapter
    params: int | None = None
    tokens: int | None = None
    step_unit: int = 1
    masked: bool | None = None  # where the suite says
    device: str | None = None
    clean_cache: bool = False
    trust_remote_code: bool = False

    @property
    def labels(self) -> Labels:
        return self.family, self.size, self.seed, self.step

    @property
    def run(self) -> tuple[str, str, int]:
        return self.family, self.size, self.seed

    @property
    def short_step(self) -> int:
        """The step as the publisher's names give it."""
        return self.step // self.step_unit

    @property
    def parts(self) -> dict[str, Source]:
        parts = {"model": self.source, "tokenizer": self.tokenizer, "base": self.base}
        return {role: source for role, source in parts.items() if source is not None}

    @property
    def origin(self) -> str:
        return " + ".join(map(str, self.parts.values()))

    def join_versions(self, versions: list[str]) -> str:
        """All that decides this checkpoint's numbers, from each part's commit or digest."""
        return "+".join([*versions, *(["code"] if self.trust_remote_code else [])])

    def split_version(self, version: str | None) -> dict[str, str]:
        return dict(zip(self.parts, version.split("+"), strict=False)) if version else {}
