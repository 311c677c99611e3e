"""From a finished resource to a result, or to the exception that says whether the code ran."""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Tier = Literal["process", "container", "kernel", "vm"]
Resource = dict[str, Any]


class LoadlineError(Exception):
    pass


class Refused(LoadlineError):
    """Nothing ran."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    @property
    def retryable(self) -> bool:
        """Whether the cause may pass by itself."""
        return self.reason in ("Capacity", "EnvironmentUnavailable")

    def __str__(self) -> str:
        return ": ".join(self.args)


class Lost(LoadlineError):
    """The code may have run, in whole or in part. Check its effects before you run it again."""


@dataclass(frozen=True)
class Finding:
    pattern: str
    route: str
    extra_calls: int
    suggested_route: str | None
    message: str


@dataclass(frozen=True)
class Result:
    """A run whose code ran, well or not."""

    name: str
    ok: bool
    reason: str
    isolation: Tier
    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool
    artifacts: dict[str, bytes] = field(repr=False)
    omitted_artifacts: dict[str, str]
    state_lost: bool
    calls: int
    findings: list[Finding]
    resource: Resource = field(repr=False)

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


def check_admitted(resource: Resource, floor: Tier | None) -> None:
    status, name = resource["status"], resource["metadata"]["name"]
    if status["phase"] == "Refused":
        raise Refused(status["reason"], status.get("message", ""))
    if status["phase"] == "Lost":
        raise Lost(f"{name}: {status['reason']}: {status['message']}")
    # What states no floor is never placed below container.
    tiers, floor = get_args(Tier), floor or "container"
    if status.get("isolation") not in tiers[tiers.index(floor) :]:
        raise Lost(f"{name} had the tier {status.get('isolation')}, below its floor {floor}")


def result_of(run: Resource, floor: Tier | None) -> Result:
    check_admitted(run, floor)
    status, result = run["status"], run["status"]["result"]

    def stream(name: str) -> bytes:
        return str(result[name]).encode() if name in result else base64.b64decode(result[f"{name}Base64"])

    return Result(
        name=run["metadata"]["name"],
        ok=status["phase"] == "Succeeded",
        reason=status["reason"],
        isolation=status["isolation"],
        exit_code=result["exitCode"],
        stdout_bytes=stream("stdout"),
        stderr_bytes=stream("stderr"),
        truncated=result["stdoutTruncated"] or result["stderrTruncated"],
        artifacts={kept["path"]: base64.b64decode(kept["base64"]) for kept in result.get("artifacts", [])},
        omitted_artifacts={left["path"]: left["reason"] for left in result.get("artifactsOmitted", [])},
        state_lost=result.get("stateLost", False),
        calls=status["calls"]["total"],
        findings=[
            Finding(
                found["pattern"], found["route"], found["extraCalls"], found.get("suggestedRoute"), found["message"]
            )
            for found in status.get("findings", [])
        ],
        resource=run,
    )
