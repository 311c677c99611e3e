"""Docker Cloud Sandboxes' REST v1. No official client could be had to check this against."""

import base64
import email
import json

from standins.base import Handler

CREATE_FIELDS = {"displayName", "imageRef", "platform", "resources", "startupExecution", "features"}
MAX_OUTPUT = 4 << 20


class DockerCloud(Handler):
    def describe(self, vm, status="running"):
        endpoint = {"uri": f"{self.server.url}/endpoints/{vm.id}"} if status == "running" else {}
        core = {"status": status, "etag": f'"{vm.token[:8]}"', "endpoint": endpoint}
        return {"uid": vm.id, "displayName": vm.request["displayName"], "core": core}

    def route(self):
        if self.parts == ["auth"]:
            is_right = json.loads(self.body) == {"identifier": "tester", "secret": self.server.key}
            return self.reply(200, {"access_token": f"login-{self.server.key}"}) if is_right else self.reply(401, {})
        if self.parts[0] == "endpoints":
            return self.endpoint(self.server.vms[self.parts[1]])
        assert self.parts[:3] == ["sandboxes", "v1", "sandboxes"]
        assert self.headers["Authorization"] == f"Bearer login-{self.server.key}"
        vm = next((vm for vm in self.server.running() if [vm.id] == self.parts[3:4]), None)
        match self.command, self.parts[3:]:
            case "POST", []:
                request = json.loads(self.body)
                timeouts = request["features"]["timeouts"]
                assert request.keys() == CREATE_FIELDS and timeouts["onTimeout"] == "delete"
                assert request["resources"]["memoryMib"] == 2048 * request["resources"]["cpus"]
                self.create(
                    request, int(timeouts["timeout"].removesuffix("s")), lambda vm: self.describe(vm, "creating")
                )
            case "GET", []:
                page, token = self.page(self.server.running(), self.query.get("pageToken"))
                self.reply(200, {"sandboxes": list(map(self.describe, page)), "nextPageToken": token})
            case _ if not vm:
                self.reply(404, {"code": "notFound", "message": "no such sandbox"})
            case "GET", [_]:
                self.reply(200, self.describe(vm))
            case "GET", [_, "network-policies"]:
                self.reply(
                    200, {"effective": {"mode": "allowAll" if self.server.strikes("open network") else "denyAll"}}
                )
            case "POST", [_, "endpoint-credentials"]:
                assert not hasattr(vm, "permissions"), "a second credential was asked for"
                vm.permissions = json.loads(self.body)["permissions"]
                self.reply(200, {"token": vm.token})
            case "DELETE", [_]:
                assert (self.headers["If-Match"], self.query["force"]) == (self.describe(vm)["core"]["etag"], "true")
                vm.kill()
                self.reply(204)
            case _:
                raise ValueError("no such route")

    def endpoint(self, vm):
        assert self.headers["Authorization"] == f"Bearer {vm.token}"
        if self.parts[2:] == ["v1", "files", "upload"]:
            assert "sandboxesFilesWrite" in vm.permissions
            form = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + self.body
            )
            metadata, content = form.get_payload()
            assert [part.get_param("name", header="content-disposition") for part in form.get_payload()] == [
                "metadata",
                "content",
            ]
            vm.write(json.loads(metadata.get_payload())["path"], content.get_payload(decode=True))
            return self.reply(200, {"filesWritten": 1})

        assert self.parts[2:] == ["v1", "processes", "exec"] and "sandboxesExec" in vm.permissions
        command = json.loads(self.body)["cmd"]
        has_code = command[-1] != "batch"
        self.server.starts += has_code
        process = vm.execute(0, command)
        printed = process.communicate()[0]
        if has_code and self.server.strikes("cut"):
            self.close_connection = True
            return
        stdout = base64.b64encode(printed[:MAX_OUTPUT]).decode()
        self.reply(200, {"exitCode": process.returncode, "stdout": stdout, "incomplete": len(printed) > MAX_OUTPUT})
