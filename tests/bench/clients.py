"""clients.py CLIENT NAMESPACE: runs the spec on each line of its input, and prints the seconds that it took."""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import llm_sandbox
import loadline
import mcp

Spec = dict[str, Any]
Run = Callable[[Spec], Awaitable[str]]


def options(spec: Spec) -> Any:
    files = {file["path"]: file["text"] for file in spec.get("files", [])}
    return {"min_isolation": spec["minimumIsolation"], "files": files}


def llm_sandbox_session(namespace: str) -> Any:
    return llm_sandbox.SandboxSession(
        backend=llm_sandbox.SandboxBackend.KUBERNETES,
        lang="python",
        image="localhost/llm-sandbox:test",
        kube_namespace=namespace,
        skip_environment_setup=True,
    )


@contextlib.asynccontextmanager
async def connect(name: str, namespace: str, cleanups: contextlib.ExitStack) -> AsyncIterator[Run]:
    """What goes in `cleanups` is done after the clock has stopped."""
    if name == "mcp":
        arguments = ["mcp", "-n", namespace, "--min-isolation", "process"]
        environment = {"KUBECONFIG": os.environ["KUBECONFIG"]}
        server = mcp.StdioServerParameters(command="dist/image/loadline", args=arguments, env=environment)
        async with mcp.Client(server) as client:

            async def by_mcp(spec: Spec) -> str:
                result = await client.call_tool("run_code", {"code": spec["code"], "files": spec.get("files", [])})
                return str(result.structured_content["stdout"])

            yield by_mcp
    elif name == "python":
        blocking = loadline.Client(namespace)

        async def by_python(spec: Spec) -> str:
            return blocking.run(spec["code"], **options(spec)).stdout

        yield by_python
    elif name == "python-async":
        awaiting = loadline.AsyncClient(namespace)

        async def by_asyncio(spec: Spec) -> str:
            return (await awaiting.run(spec["code"], **options(spec))).stdout

        yield by_asyncio
    elif name == "llm-sandbox-open":
        with llm_sandbox_session(namespace) as session:

            async def in_open_pod(spec: Spec) -> str:
                return str(session.run(spec["code"]).stdout)

            yield in_open_pod
    else:

        async def in_new_pod(spec: Spec) -> str:
            return str(cleanups.enter_context(llm_sandbox_session(namespace)).run(spec["code"]).stdout)

        yield in_new_pod


async def main(name: str, namespace: str) -> None:
    cleanups = contextlib.ExitStack()
    async with connect(name, namespace, cleanups) as run:
        while line := await asyncio.to_thread(sys.stdin.readline):
            spec = json.loads(line)
            with cleanups:
                began = time.perf_counter()
                printed = await run(spec)
                seconds = time.perf_counter() - began
            assert printed == "42\n", printed
            print(seconds, flush=True)


asyncio.run(main(*sys.argv[1:]))
