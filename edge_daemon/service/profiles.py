"""Profiles in use: each one's head, and the changes that an operator makes to them."""

import hashlib
import logging
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import msgspec

from .. import protocol, verdicts
from ..client.api import Progress
from ..config import Settings
from ..engines import arrays
from ..errors import BadImage, BadRequest, EdgeDaemonError, StorageError, TooLarge, UnknownProfile
from ..heads.base import Head
from ..labels import canonical_label
from ..protocol import BUILT_IN_PROFILE, DEFAULT_PROFILE, Bytes, Reply
from ..replies import Picture
from ..store import sealed
from ..store.profiles import Example, ProfileStore
from . import learning, review
from .extraction import Extractor
from .panel import Panel
from .records import Enrolled, Record

log = logging.getLogger(__name__)

Map: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
Heads: TypeAlias = Mapping[str, Head]  # by expert
Originals: TypeAlias = Mapping[str, Callable[[], Bytes]]  # by id, each read when it is needed


@dataclass(frozen=True)
class Profile:
    name: str
    revision: int
    panel: Panel
    labels: Mapping[str, str]  # of its examples, by id
    hash: str

    def judge(self, image_id: str | None, record: Record, video: bool = False, require_face: bool = False) -> Picture:
        picture = self.panel.judge(record, video, require_face)
        if image_id and (label := self.labels.get(image_id)):
            return verdicts.as_enrolled(picture, label, record.provenance.get("declares_ai", False))
        return picture


Preview: TypeAlias = Callable[[Profile], Reply]  # more to report of a profile before it takes effect


def content_hash(examples: Sequence[Example]) -> str:
    """The same for the same images under the same labels, whatever their names, their order and the board."""
    return hashlib.sha256(repr(sorted((example.id, example.label) for example in examples)).encode()).hexdigest()[:16]


class Profiles:
    """`get` reads memory only. A change is fitted first, then committed, and only then takes effect."""

    def __init__(self, store: ProfileStore, extractor: Extractor, settings: Settings, parallel: Map = map) -> None:
        self._store, self._extractor, self._engine = store, extractor, extractor.engine
        self._rates, self._parallel = (settings.false_alarm_rate, settings.miss_rate), parallel
        self.changing, self._loading, self._swapping = threading.RLock(), threading.Lock(), threading.Lock()
        self._loaded: dict[str, Profile | EdgeDaemonError | None] = {}
        self._revisions: dict[str, int] = {}
        heads = learning.built_in(self._engine)
        self._built_in = self._profile(BUILT_IN_PROFILE, 0, heads, ()) if heads else None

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
        return {name: each.revision for name, each in self._loaded.copy().items() if isinstance(each, Profile)}

    def hashes(self) -> dict[str, str]:
        return {name: each.hash for name, each in self._loaded.copy().items() if isinstance(each, Profile)}

    def unusable(self) -> dict[str, str]:
        """The profiles that this engine and model cannot use, and why."""
        return {name: str(each) for name, each in self._loaded.copy().items() if isinstance(each, EdgeDaemonError)}

    def refresh(self, only: str | None = None, progress: Progress | None = None) -> None:
        """Load what the store holds, rebuilding from the originals whatever another engine or model left.

        A profile that is loaded goes on answering while a change to it is being made.
        """
        if only in self._revisions and self._store.peek(only) in (None, self._revisions[only]):
            return
        with self._loading:
            for name, revision in ({DEFAULT_PROFILE: 0, BUILT_IN_PROFILE: 0} | self._store.revisions()).items():
                if only in (None, name) and self._revisions.get(name) != revision:
                    try:
                        self._use(name, revision, self._stored_heads(name, revision, progress))
                    except (BadRequest, BadImage, TooLarge) as error:
                        log.warning("the profile %r cannot be used: %s", name, error)
                        self._use(name, revision, error)

    def describe(self, name: str | None) -> Reply:
        if name:
            return {"profile": name, "examples": [asdict(example) for example in self.examples(name)]}
        found = [
            (name, revision, self._store.examples(name, revision)) for name, revision in self._store.revisions().items()
        ]
        return {
            "profiles": [
                {"profile": name, "revision": revision, "profile_hash": content_hash(own), "labels": review.counts(own)}
                for name, revision, own in found
                if own
            ]
        }

    def examples(self, name: str) -> list[Example]:
        if not (examples := self._current(name)[1]):
            raise UnknownProfile(f"there is no profile {name!r}")
        return examples

    def enroll(
        self, request: protocol.Enroll, frames: Sequence[Bytes], progress: Progress | None, preview: Preview
    ) -> Reply:
        labels = [canonical_label(label) for label in request.labels]
        if not all(labels):
            raise BadRequest("a label is blank")
        if request.profile == BUILT_IN_PROFILE:
            raise BadRequest(f"{BUILT_IN_PROFILE!r} cannot be changed: name another profile")
        names = [name or f"image {at}" for at, name in enumerate(request.names or [""] * len(frames), 1)]
        added = [
            Example(protocol.image_id(data), label, name, len(data))
            for data, label, name in zip(frames, labels, names, strict=True)
        ]
        with self.changing:
            kept = [] if request.replace else self._current(request.profile)[1]
            examples, duplicates = review.merge(kept, added)
            originals = {example.id: partial(frames.__getitem__, at) for at, example in enumerate(added)}
            reply = self._change(
                request.profile, examples, request.dry_run, originals, progress, request.strict, preview
            )
        return reply | {"added": len(examples) - len(kept), "warnings": duplicates + reply["warnings"]}

    def remove(self, request: protocol.Remove) -> Reply:
        with self.changing:
            examples = self.examples(request.profile)
            doomed = review.chosen(examples, request.examples) if request.examples else set(examples)
            left = [example for example in examples if example not in doomed]
            return self._change(request.profile, left, request.dry_run) | {"removed": len(doomed)}

    def relabel(self, request: protocol.Relabel) -> Reply:
        if not (label := canonical_label(request.label)):
            raise BadRequest("a label is blank")
        with self.changing:
            examples = self.examples(request.profile)
            moved = review.chosen(examples, request.examples)
            after = [replace(example, label=label) if example in moved else example for example in examples]
            return self._change(request.profile, after, request.dry_run) | {"relabelled": len(moved)}

    def rollback(self, request: protocol.Rollback) -> Reply:
        with self.changing:
            if not (revision := self._current(name := request.profile)[0]):
                raise UnknownProfile(f"there is no profile {name!r}")
            if (undone := self._store.undoes(name, revision)) != request.redo:
                raise BadRequest(
                    f"the last change of {name!r} is undone already, and no earlier one is kept; --redo makes it again"
                    if undone
                    else f"{name!r} has no undone change to redo"
                )
            return self._change(name, self._store.examples(name, revision - 1), undo=not request.redo)

    def features(
        self,
        examples: Sequence[Example],
        originals: Originals | None = None,
        progress: Progress | None = None,
    ) -> tuple[list[Enrolled], dict[str, bytes]]:
        """Each example's features, and in sealed form those that the store lacks."""
        stored = {e.id: sealed.opened(e.id, self._store.features(e.id, self._engine.fingerprint)) for e in examples}
        found = {image_id: msgspec.msgpack.decode(data, type=Enrolled) for image_id, data in stored.items() if data}
        missing = [example for example in examples if example.id not in found]

        def extract(example: Example) -> Enrolled | EdgeDaemonError:
            try:
                data = originals[example.id]() if originals and example.id in originals else self.original(example)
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
            raise BadImage(f"its stored copy is damaged: enrol the file again, or remove the example {example.id[:12]}")
        return data

    def _current(self, name: str) -> tuple[int, list[Example]]:
        revision = self._store.revisions().get(name, 0)
        return revision, self._store.examples(name, revision)

    def _change(
        self,
        name: str,
        examples: list[Example],
        dry_run: bool = False,
        originals: Originals | None = None,
        progress: Progress | None = None,
        strict: bool = False,
        preview: Preview = lambda _: {},
        undo: bool = False,
    ) -> Reply:
        revision, before = self._current(name)
        heads, fresh, reply = None, dict[str, bytes](), {"warnings": list[str]()}
        if examples:
            features, fresh = self.features(examples, originals, progress)
            doubts = review.wrong_labels(
                examples, features, self._built_in.panel if self._built_in else None, set(before)
            )
            if doubts and strict:
                raise BadRequest("\n".join([*doubts, "nothing was enrolled; if the labels are right, add --force"]))
            heads = learning.fit(self._engine, features, [example.label for example in examples])
            reply = review.report(examples, features, heads)
            reply["warnings"] += doubts
            candidate = self._profile(name, revision, heads, examples)
            reply |= preview(candidate)
            if self._built_in:
                self.refresh(name)
                now = profile if isinstance(profile := self._loaded.get(name), Profile) else self._built_in
                effect = review.effects(examples, features, self._built_in.panel, now.panel, candidate.panel)
                reply |= effect | {"warnings": reply["warnings"] + effect["warnings"]}
        if not dry_run:
            changed = set(examples) != set(before)  # a repeat keeps the rollback
            revision += 1 if changed else 0
            with self._store.transaction():
                self._store.write_originals((image_id, read()) for image_id, read in (originals or {}).items())
                if changed:
                    self._store.write_revision(name, revision, examples)
                if undo:
                    self._store.write_rollback(name, revision)
                if heads:
                    self._keep(name, revision, heads, fresh)
            self._use(name, revision, heads)
            log.info("profile %r is at revision %d, with %d examples", name, revision, len(examples))
        about = {"profile": name, "revision": revision, "profile_hash": content_hash(examples)}
        return about | {"labels": review.counts(examples), "dry_run": dry_run, **reply}

    def _stored_heads(self, name: str, revision: int, progress: Progress | None) -> Heads | None:
        key = self._head_key(revision)
        if data := sealed.opened(key, self._store.head(name, key)):
            packed = msgspec.msgpack.decode(data, type=dict[str, bytes])
            return {expert: self._engine.experts[expert].head(arrays.unpack(each)) for expert, each in packed.items()}
        if not (examples := self._store.examples(name, revision)):
            return None
        log.info("rebuilding the profile %r from its %d originals", name, len(examples))
        features, fresh = self.features(examples, progress=progress)
        heads = learning.fit(self._engine, features, [example.label for example in examples])
        try:
            with self._store.transaction():
                self._keep(name, revision, heads, fresh)
        except StorageError as error:
            log.warning("the rebuilt profile %r is kept in memory only: %s", name, error)
        return heads

    def _keep(self, name: str, revision: int, heads: Heads, features: Mapping[str, bytes]) -> None:
        key = self._head_key(revision)
        packed = msgspec.msgpack.encode({expert: arrays.pack(head.arrays) for expert, head in heads.items()})
        self._store.write_derived(name, key, sealed.seal(key, packed), self._engine.fingerprint, features)

    def _head_key(self, revision: int) -> str:
        return f"{self._engine.fingerprint}/{self._engine.head_setting}/{revision}"

    def _profile(self, name: str, revision: int, heads: Heads, examples: Sequence[Example]) -> Profile:
        labels = {example.id: example.label for example in examples}
        return Profile(name, revision, Panel(heads, *self._rates), labels, content_hash(examples))

    def _use(self, name: str, revision: int, outcome: Heads | EdgeDaemonError | None) -> None:
        loaded = (
            self._profile(name, revision, outcome, self._store.examples(name, revision))
            if isinstance(outcome, Mapping)
            else outcome
        )
        with self._swapping:
            if revision >= self._revisions.get(name, 0):  # a slow rebuild must not undo a later change
                self._loaded[name], self._revisions[name] = loaded, revision
