"""clients.py mcp|sync|async NAMESPACE COUNT: prints the seconds that each of COUNT paced runs takes."""

import asyncio
import os
import sys
import time
from collections.abc import Awaitable, Callable

import loadline
from mcp import Client, StdioServerParameters

CODE = "console.log(6 * 7)"
PACE = 0.1


async def measure(count: int, run: Callable[[], Awaitable[str]]) -> None:
    await run()
    for _ in range(count):
        await asyncio.sleep(PACE)
        began = time.perf_counter()
        assert await run() == "42\n"
        print(time.perf_counter() - began)


async def main(interface: str, namespace: str, count: int) -> None:
    blocking, awaiting = loadline.Client(namespace), loadline.AsyncClient(namespace)

    async def by_python() -> str:
        if interface == "sync":
            return blocking.run(CODE, min_isolation="process").stdout
        return (await awaiting.run(CODE, min_isolation="process")).stdout

    if interface != "mcp":
        return await measure(count, by_python)
    arguments = ["mcp", "-n", namespace, "--min-isolation", "process"]
    environment = {"KUBECONFIG": os.environ["KUBECONFIG"]}
    async with Client(StdioServerParameters(command="dist/image/loadline", args=arguments, env=environment)) as client:

        async def by_mcp() -> str:
            return str((await client.call_tool("run_code", {"code": CODE})).structured_content["stdout"])

        await measure(count, by_mcp)


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
