"""Profiles in use: each one's head, and the changes that an operator makes to them."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

import msgspec
import numpy as np

from .. import protocol
from ..client.api import Progress
from ..engines import arrays
from ..errors import BadImage, BadRequest, EdgeDaemonError, StorageError, TooLarge, UnknownProfile
from ..heads.base import Head, Support
from ..labels import canonical_label
from ..protocol import BUILT_IN_PROFILE, DEFAULT_PROFILE, Bytes, Reply
from ..store import sealed
from ..store.profiles import Example, ProfileStore
from . import review
from .extraction import Enrolled, Extractor

log = logging.getLogger(__name__)

Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True)
class Profile:
    name: str
    revision: int
    head: Head
    thresholds: tuple[float, float]


def support_of(features: Sequence[Enrolled], labels: Sequence[str]) -> Support:
    return Support(np.array([[view.vector for view in enrolled.views] for enrolled in features]), labels)


class Profiles:
    """`get` reads memory only. A change is fitted first, then committed, and only then takes effect."""

    def __init__(self, store: ProfileStore, extractor: Extractor, false_alarm_rate: float, parallel: Map = map) -> None:
        self._store, self._extractor, self._engine = store, extractor, extractor.engine
        self._rate, self._parallel, self._changing = false_alarm_rate, parallel, threading.RLock()
        self._loaded: dict[str, Profile | EdgeDaemonError | None] = {}
        self._revisions: dict[str, int] = {}
        self._built_in = self._profile(BUILT_IN_PROFILE, 0, self._engine.built_in)

    def get(self, name: str | None) -> Profile:
        profile = self._loaded.get(name or DEFAULT_PROFILE)
        if isinstance(profile, EdgeDaemonError):
            raise type(profile)(
                f"the profile {name or DEFAULT_PROFILE!r} cannot be used with this engine and model: {profile}"
            )
        if profile is None and name in (None, DEFAULT_PROFILE, BUILT_IN_PROFILE):
            profile = self._built_in
        if profile is None:
            raise UnknownProfile(f"there is no profile {name or DEFAULT_PROFILE!r}: make it with `edge-daemon enroll`")
        return profile

    def in_use(self) -> dict[str, int]:
        return {name: self._revisions[name] for name, profile in self._loaded.copy().items() if profile}

    def refresh(self, only: str | None = None, progress: Progress | None = None) -> None:
        """Load what the store holds, rebuilding from the originals whatever another engine or model left."""
        with self._changing:
            for name, revision in self._store.revisions().items():
                if only in (None, name) and self._revisions.get(name) != revision:
                    try:
                        self._use(name, revision, self._stored_head(name, revision, progress))
                    except (BadRequest, BadImage, TooLarge) as error:
                        log.warning("the profile %r cannot be used: %s", name, error)
                        self._revisions[name], self._loaded[name] = revision, error

    def describe(self, name: str | None) -> Reply:
        if name:
            return {"profile": name, "examples": [asdict(example) for example in self.examples(name)]}
        found = [
            (name, revision, self._store.examples(name, revision)) for name, revision in self._store.revisions().items()
        ]
        return {
            "profiles": [
                {"profile": n, "revision": r, "labels": review.counts(examples)} for n, r, examples in found if examples
            ]
        }

    def examples(self, name: str) -> list[Example]:
        if not (examples := self._current(name)[1]):
            raise UnknownProfile(f"there is no profile {name!r}")
        return examples

    def export(self, name: str) -> Reply:
        with self._changing:
            return self.describe(name) | {
                "frames": [self._store.original(example.id) for example in self.examples(name)]
            }

    def enroll(self, request: protocol.Enroll, frames: Sequence[Bytes], progress: Progress | None = None) -> Reply:
        labels = [canonical_label(label) for label in request.labels]
        if request.profile == BUILT_IN_PROFILE or not all(labels):
            raise BadRequest(
                "a label is blank"
                if not all(labels)
                else f"{BUILT_IN_PROFILE!r} cannot be changed: name another profile"
            )
        names = [name or f"image {at}" for at, name in enumerate(request.names or [""] * len(frames), 1)]
        added = [
            Example(protocol.image_id(data), label, name, len(data))
            for data, label, name in zip(frames, labels, names, strict=True)
        ]
        with self._changing:
            revision, kept = self._current(request.profile)
            kept = [] if request.replace else kept
            examples, duplicates = review.merge(kept, added)
            originals = {example.id: data for example, data in zip(added, frames, strict=True)}
            reply = self._change(request.profile, revision, examples, request.dry_run, originals, progress)
        return reply | {"added": len(examples) - len(kept), "warnings": duplicates + reply["warnings"]}

    def remove(self, request: protocol.Remove) -> Reply:
        with self._changing:
            examples = self.examples(request.profile)
            doomed = {example.id for example in examples} if request.examples is None else set()
            for start in request.examples or ():
                if len(matches := [example.id for example in examples if example.id.startswith(start.lower())]) != 1:
                    raise BadRequest(
                        f"{len(matches)} examples of {request.profile!r} have an id that starts with {start[:64]!r}"
                    )
                doomed.update(matches)
            left = [example for example in examples if example.id not in doomed]
            return self._change(request.profile, self._current(request.profile)[0], left, request.dry_run) | {
                "removed": len(doomed)
            }

    def rollback(self, name: str) -> Reply:
        with self._changing:
            if not (revision := self._current(name)[0]):
                raise UnknownProfile(f"there is no profile {name!r}")
            return self._change(name, revision, self._store.examples(name, revision - 1))

    def features(
        self,
        examples: Sequence[Example],
        originals: Mapping[str, Bytes] | None = None,
        progress: Progress | None = None,
    ) -> tuple[list[Enrolled], dict[str, bytes]]:
        """Each example's features, and in sealed form those that the store lacks."""
        stored = {e.id: sealed.opened(e.id, self._store.features(e.id, self._engine.fingerprint)) for e in examples}
        found = {image_id: msgspec.msgpack.decode(data, type=Enrolled) for image_id, data in stored.items() if data}
        missing = [example for example in examples if example.id not in found]

        def extract(example: Example) -> Enrolled | EdgeDaemonError:
            try:
                data = originals[example.id] if originals and example.id in originals else self.original(example)
                return self._extractor.example(data)
            except (BadImage, TooLarge) as error:
                return type(error)(f"{example.name}: {error}")

        faults = []
        for done, (example, outcome) in enumerate(zip(missing, self._parallel(extract, missing), strict=True), 1):
            if isinstance(outcome, EdgeDaemonError):
                faults.append(outcome)
            else:
                found[example.id] = outcome
            if progress:
                progress(done, len(missing))
        if faults:
            raise type(faults[0])(
                "\n".join(map(str, faults[:10])) + (f"\nand {len(faults) - 10} more" if len(faults) > 10 else "")
            )
        fresh = {example.id: sealed.seal(example.id, msgspec.msgpack.encode(found[example.id])) for example in missing}
        return [found[example.id] for example in examples], fresh

    def original(self, example: Example) -> bytes:
        if protocol.image_id(data := self._store.original(example.id)) != example.id:
            raise BadImage(f"its stored copy is damaged; remove the example {example.id[:12]}")
        return data

    def _current(self, name: str) -> tuple[int, list[Example]]:
        revision = self._store.revisions().get(name, 0)
        return revision, self._store.examples(name, revision)

    def _change(
        self,
        name: str,
        revision: int,
        examples: list[Example],
        dry_run: bool = False,
        originals: Mapping[str, Bytes] | None = None,
        progress: Progress | None = None,
    ) -> Reply:
        head, fresh, reply = None, dict[str, bytes](), {"warnings": list[str]()}
        if examples:
            features, fresh = self.features(examples, originals, progress)
            head = self._fit(examples, features)
            reply = review.report(examples, features, head)
        changed = set(examples) != set(self._store.examples(name, revision))  # a repeat must not use up the rollback
        if changed and not dry_run:
            revision += 1
            with self._store.transaction():
                self._store.write_revision(name, revision, examples, originals or {})
                if head:
                    self._keep(name, revision, head, fresh)
            self._use(name, revision, head)
            log.info("profile %r is at revision %d, with %d examples", name, revision, len(examples))
        return {"profile": name, "revision": revision, "labels": review.counts(examples), "dry_run": dry_run, **reply}

    def _fit(self, examples: Sequence[Example], features: Sequence[Enrolled]) -> Head:
        return self._engine.head(self._engine.fit(support_of(features, [example.label for example in examples])))

    def _stored_head(self, name: str, revision: int, progress: Progress | None) -> Head | None:
        key = self._head_key(revision)
        if data := sealed.opened(key, self._store.head(name, key)):
            return self._engine.head(arrays.unpack(data))
        if not (examples := self._store.examples(name, revision)):
            return None
        log.info("rebuilding the profile %r from its %d originals", name, len(examples))
        features, fresh = self.features(examples, progress=progress)
        head = self._fit(examples, features)
        try:
            with self._store.transaction():
                self._keep(name, revision, head, fresh)
        except StorageError as error:
            log.warning("the rebuilt profile %r is kept in memory only: %s", name, error)
        return head

    def _keep(self, name: str, revision: int, head: Head, features: Mapping[str, bytes]) -> None:
        key = self._head_key(revision)
        self._store.write_derived(
            name, key, sealed.seal(key, arrays.pack(head.arrays)), self._engine.fingerprint, features
        )

    def _head_key(self, revision: int) -> str:
        return f"{self._engine.fingerprint}/{self._engine.head_setting}/{revision}"

    def _profile(self, name: str, revision: int, head: Head | None) -> Profile | None:
        return Profile(name, revision, head, head.thresholds(self._rate)) if head else None

    def _use(self, name: str, revision: int, head: Head | None) -> None:
        self._revisions[name], self._loaded[name] = revision, self._profile(name, revision, head)
