"""The few calls that we make to a cluster's Jobs and state APIs.

Ray's own client takes a second to import, lets RAY_ADDRESS override the address that it is given, and
would send the token through the site's HTTP proxy.
"""

import http.client
import json
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayjobs.errors import RayjobsError
from rayjobs.slurm.network import CONNECT_TIMEOUT_S
from rayjobs.storage.reading import open_to_read

_TIMEOUT_S = 60


class ApiError(RayjobsError):
    """The cluster's head did not answer, or refused."""


class Unreachable(ApiError):
    """No answer came. A firewall may be in the way."""


@dataclass(frozen=True)
class RayJob:
    id: str | None  # None for a driver that was not submitted as a job
    status: str
    exit_code: int | None
    message: str

    @property
    def is_active(self) -> bool:
        return self.status in ("PENDING", "RUNNING")


@dataclass(frozen=True)
class JobsApi:
    address: str
    token_path: Path

    def submit(self, job_id: str, name: str, entrypoint: str) -> None:
        """Does nothing if Ray already has a job of that id."""
        job = {"submission_id": job_id, "entrypoint": entrypoint, "metadata": {"job_name": name}}
        try:
            self.call("POST", "/api/jobs/", job)
        except ApiError as error:
            if "already exists" not in str(error):
                raise

    def jobs(self) -> list[RayJob]:
        return [
            RayJob(job["submission_id"], job["status"], job["driver_exit_code"], job["message"] or "")
            for job in self.call("GET", "/api/jobs/")
        ]

    def stop(self, job_id: str) -> bool:
        """Whether the job was still running."""
        return bool(self.call("POST", f"/api/jobs/{job_id}/stop")["stopped"])

    def log(self, job_id: str) -> str:
        """All that the job's first process has printed, and what Ray says of it."""
        return str(self.call("GET", f"/api/jobs/{job_id}/logs")["logs"])

    def nodes(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/api/v0/nodes?limit=10000")["data"]["result"]["result"])

    def call(self, method: str, path: str, body: object = None) -> Any:
        try:
            with open_to_read(self.token_path) as file:
                headers = {"Authorization": f"Bearer {file.read().decode()}"}
            with closing(http.client.HTTPConnection(self.address, timeout=CONNECT_TIMEOUT_S)) as connection:
                connection.connect()
                connection.sock.settimeout(_TIMEOUT_S)
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"the cluster's head at {self.address} does not answer: {error}") from None
        if response.status != http.HTTPStatus.OK:
            # The last line of a traceback. After one from its agent, the head adds a line with a full stop.
            cause = text.rstrip(". \n").rpartition("\n")[2]
            raise ApiError(f"the cluster's head at {self.address} answered {response.status}: {cause}")
        return json.loads(text)
