"""A review's files. Whatever is read back is checked against its hash, and nothing written is ever replaced."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from supervisor_graphs.nodes.review.policy import Policy, Sources
from supervisor_graphs.nodes.review.sources import MAX_JSON_BYTES, blaming, read_sources
from supervisor_graphs.runtime.files import as_json, write_atomically
from supervisor_graphs.runtime.parsing import explain
from supervisor_graphs.runtime.text import storable
from supervisor_graphs.state.errors import InputError, IntegrityError
from supervisor_graphs.state.review import Accepted, Permissions, Request

M = TypeVar("M", bound=BaseModel)


def digest(value: Any) -> str:
    return hashlib.sha256(as_json(value).encode()).hexdigest()


def checked_sources(policy: Policy, sources: Sources) -> Sources:
    try:
        text = as_json(storable(dict(policy.check(sources))))
        policy.subject(checked := json.loads(text))
    except (KeyError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"The sources do not suit the {policy.name} policy: {problem}") from error
    if len(text) > MAX_JSON_BYTES:
        raise InputError(f"The sources are larger than the limit of {MAX_JSON_BYTES // 1_000_000} MB.")
    return dict(checked)


def new_request(**fields: Any) -> Request:
    try:
        return Request(**fields)
    except ValidationError as error:
        raise InputError(f"The review cannot start: {explain(error)}.") from None


def refuse_leftovers(path: Path) -> None:
    """Another review's report would pass for this one's until this one is published."""
    if leftovers := [*path.glob("output/report.*"), *path.glob("results/[!.]*")]:
        raise InputError(f"{min(leftovers)} is not from this review. Move it away, or choose another directory.")


class TaskDirectory:
    def __init__(self, path: Path, policy: Policy) -> None:
        self.path, self.policy = path, policy
        self.request = self._read("request.json", Request)
        self.request_digest = digest(self.request.model_dump(mode="json"))
        if self.request.policy != policy.name:
            raise InputError(f"The task in {path} is under the {self.request.policy} policy, not {policy.name}.")
        self.check_permission()
        self.sources = _stored_sources(path, policy)
        if digest(self.sources) != self.request.source_digest:
            raise IntegrityError(f"{path / 'sources.json'} has changed since the task began. That needs a new task.")
        self.subject = policy.subject(self.sources)

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / "request.json").exists()

    @staticmethod
    def create(path: Path, policy: Policy, sources: Sources | None, fields: Mapping[str, Any]) -> None:
        """`request.json` is written last: until it is there, the task does not exist."""
        refuse_leftovers(path)
        present = _stored_sources(path, policy) if (path / "sources.json").exists() else None
        if sources is None and present is None:
            raise InputError("A new review needs sources.")
        if sources is not None and present is not None and sources != present:
            raise InputError(f"{path / 'sources.json'} holds other sources. Choose another directory.")
        request = new_request(**fields, policy=policy.name, source_digest=digest(sources or present or {}))
        if present is None:
            write_atomically(path / "sources.json", as_json(sources))
        if not (path / "policy.json").exists():
            write_atomically(
                path / "policy.json", as_json({"enabled": True, "allowed_principals": [request.principal]})
            )
        write_atomically(path / "request.json", as_json(request.model_dump(mode="json")))

    def refuse_changes(self, sources: Sources | None, fields: Mapping[str, Any]) -> None:
        changed = [name for name, value in fields.items() if getattr(self.request, name) != value]
        if sources is not None and digest(sources) != self.request.source_digest:
            changed.append("sources")
        if changed:
            raise InputError(
                f"The task in {self.path} began with other {' and '.join(changed)}. That needs a new task."
            )

    def check_permission(self) -> None:
        permissions = self._read("policy.json", Permissions)
        if not permissions.enabled:
            raise PermissionError(f"{self.path / 'policy.json'} disables this review.")
        if self.request.principal not in permissions.allowed_principals:
            raise PermissionError(f"{self.path / 'policy.json'} does not allow {self.request.principal!r}.")

    def save_result(self, result: Accepted) -> str:
        self.write_once({f"results/{digest(result)}.json": as_json(result)})
        return digest(result)

    def read_result(self, result_id: str) -> Accepted:
        self.check_permission()
        path = self.path / "results" / f"{result_id}.json"
        if not re.fullmatch(r"[0-9a-f]{64}", result_id) or not path.is_file():
            raise IntegrityError(f"The result {result_id!r} is missing from {self.path / 'results'}.")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != result_id:
            raise IntegrityError(f"{path} was altered: it no longer matches its hash.")
        result: Accepted = json.loads(content)
        return result

    def result_files(self) -> set[str]:
        return {path.name for path in (self.path / "results").glob("[!.]*")}

    def write_once(self, files: Mapping[str, str]) -> None:
        """Writes those that are absent, unless any that is present differs."""
        self.check_permission()
        present = [name for name in files if (self.path / name).exists()]
        for name in present:
            if (self.path / name).read_bytes() != files[name].encode():
                raise IntegrityError(f"A different {self.path / name} is already there. Move it away, and run again.")
        for name, text in files.items():
            if name not in present:
                write_atomically(self.path / name, text)

    def _read(self, name: str, model: type[M]) -> M:
        fields = read_sources(self.path / name)
        try:
            return model.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{self.path / name}: {explain(error)}.") from None


def _stored_sources(path: Path, policy: Policy) -> Sources:
    sources = read_sources(path / "sources.json")
    with blaming(path / "sources.json"):
        return checked_sources(policy, sources)
