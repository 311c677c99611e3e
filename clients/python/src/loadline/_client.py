import base64
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack, cast

from kubernetes import config
from kubernetes.client import ApiClient, CustomObjectsApi

from loadline._kind import Kind
from loadline._result import Resource, Result, Tier, check_admitted, result_of

DEFAULT_TTL_SECONDS = 3600
POD_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"


class CallOptions(TypedDict, total=False):
    steps: Sequence[str]
    files: Mapping[str, bytes | str]
    artifacts: Sequence[str]
    profile: str
    timeout: int


class RunOptions(CallOptions, total=False):
    runtime: str
    min_isolation: Tier


class SessionOptions(TypedDict, total=False):
    runtime: str
    min_isolation: Tier
    idle_timeout: int


def _connect(context: str | None) -> tuple[ApiClient, str]:
    """As kubectl does: the kubeconfig, or else the pod's own ServiceAccount."""
    try:
        contexts, current = config.list_kube_config_contexts()
    except config.ConfigException:
        if context:
            raise
        config.load_incluster_config()
        with open(POD_NAMESPACE) as file:
            return ApiClient(), file.read().strip()
    chosen = next((found for found in contexts if found["name"] == context), current)
    return config.new_client_from_config(context=context), chosen["context"].get("namespace", "default")


def _file(path: str, content: bytes | str) -> dict[str, str]:
    if isinstance(content, str):
        return {"path": path, "text": content}
    return {"path": path, "base64": base64.b64encode(content).decode()}


@dataclass(frozen=True)
class Request:
    """A resource that is about to be created, and the field that stops it."""

    kind: Kind
    name: str
    spec: dict[str, Any]
    switch: str

    def submit(self) -> Future[Resource]:
        return self.kind.submit(self.name, self.spec)

    def stop(self) -> None:
        self.kind.switch_on(self.name, self.switch)

    def settle(self) -> Resource:
        try:
            return self.submit().result()
        except KeyboardInterrupt:
            self.stop()
            raise


class Requests:
    """What the two clients share."""

    def __init__(
        self,
        namespace: str | None = None,
        *,
        context: str | None = None,
        api_client: ApiClient | None = None,
        ttl: int | None = DEFAULT_TTL_SECONDS,
    ) -> None:
        """`ttl` is how many seconds the cluster keeps a finished run. None keeps it for good."""
        api_client, own_namespace = (api_client, "default") if api_client else _connect(context)
        api, self.namespace, self._ttl = CustomObjectsApi(api_client), namespace or own_namespace, ttl
        self._runs = Kind(api, self.namespace, "SandboxRun", {"Pending", "Running"})
        self._sessions = Kind(api, self.namespace, "SandboxSession", {"Pending"})

    def _run_request(self, code: str | None, options: RunOptions, session: str | None) -> Request:
        # A misspelt floor must not pass for no floor.
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unknown arguments: {', '.join(sorted(unknown))}")
        if isinstance(options.get("steps"), str) or isinstance(options.get("artifacts"), str):
            raise TypeError("steps and artifacts are lists")
        spec = {
            "code": code,
            "steps": list(options.get("steps", [])) or None,
            "files": [_file(path, content) for path, content in options.get("files", {}).items()] or None,
            "artifacts": list(options.get("artifacts", [])) or None,
            "grantProfile": options.get("profile"),
            "timeoutSeconds": options.get("timeout"),
            "runtime": options.get("runtime"),
            "minimumIsolation": options.get("min_isolation"),
            "session": session,
            "ttlSecondsAfterFinished": self._ttl,
        }
        return Request(self._runs, self._runs.new_name(), spec, "cancelled")

    def _session_request(self, options: SessionOptions) -> Request:
        if unknown := options.keys() - SessionOptions.__optional_keys__:
            raise TypeError(f"unknown arguments: {', '.join(sorted(unknown))}")
        spec = {
            "runtime": options.get("runtime"),
            "minimumIsolation": options.get("min_isolation"),
            "idleTimeoutSeconds": options.get("idle_timeout"),
            "ttlSecondsAfterFinished": self._ttl,
        }
        return Request(self._sessions, self._sessions.new_name(), spec, "closed")


class Client(Requests):
    """It can be shared between threads."""

    def run(self, code: str | None = None, **options: Unpack[RunOptions]) -> Result:
        """Runs code, or `steps`, once in a fresh sandbox. It raises Refused or Lost; a failure is a Result."""
        return result_of(self._run_request(code, options, None).settle(), options.get("min_isolation"))

    @contextlib.contextmanager
    def session(self, **options: Unpack[SessionOptions]) -> Iterator["Session"]:
        """One sandbox that keeps its variables and files, until the block ends."""
        request = self._session_request(options)
        opened = request.settle()
        try:
            check_admitted(opened, options.get("min_isolation"))
            yield Session(self, request.name, opened["status"]["isolation"])
        finally:
            request.stop()


@dataclass(frozen=True)
class Session:
    _client: Requests
    name: str
    isolation: Tier

    def run(self, code: str | None = None, **options: Unpack[CallOptions]) -> Result:
        request = self._client._run_request(code, cast(RunOptions, options), self.name)
        return result_of(request.settle(), self.isolation)
