"""Requests to one upstream cluster, from one thread."""

import http.client
import json
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from .kinds import KINDS
from .objects import Json

TIMEOUT_SECONDS = 60


class NotPlayed(Exception):
    """A case could not be played to its end, which says nothing about the verdict."""


def path_of(kind: str, namespace: str = "", name: str = "") -> str:
    """The path of an object, or of a list. A list without a namespace is that of the whole cluster."""
    known = KINDS[kind]
    root = "/api/v1" if known.api_version == "v1" else f"/apis/{known.api_version}"
    scope = f"/namespaces/{namespace}" if namespace and known.namespaced else ""
    return f"{root}{scope}/{known.plural}/{name}".rstrip("/")


class Api:
    def __init__(self, kubeconfig: Path) -> None:
        """Takes a kubeconfig as `tools/upstream` writes it."""
        self.kubeconfig = kubeconfig.resolve()
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        server = urlsplit(cluster["server"])
        if server.hostname != "127.0.0.1":
            raise ValueError(f"{kubeconfig} is not of a throwaway cluster on 127.0.0.1")
        self.token = config["users"][0]["user"]["token"]
        tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.link = http.client.HTTPSConnection(server.netloc, context=tls, timeout=TIMEOUT_SECONDS)

    def send(self, method: str, path: str, body: Json = None) -> Json:
        """Returns the answer, which is None if there is no such object."""
        media_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media_type}
        payload = None if body is None else json.dumps(body)
        try:
            self.link.request(method, path, payload, headers)
            answer = self.link.getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            # The server has closed a connection that was idle.
            self.link.close()
            self.link.request(method, path, payload, headers)
            answer = self.link.getresponse()
        text = answer.read().decode()
        if answer.status == http.client.NOT_FOUND:
            return None
        if answer.status >= http.client.BAD_REQUEST:
            raise NotPlayed(f"{method} {path}: {text}")
        return json.loads(text)

    def items(self, kind: str, namespace: str = "") -> list[Json]:
        listed = self.send("GET", path_of(kind, namespace))
        return [item | {"kind": kind} for item in listed["items"]]

    def revision(self) -> str:
        """The revision of etcd, which every write to the cluster raises."""
        listed = self.send("GET", path_of("LimitRange") + "?limit=1")
        return str(listed["metadata"]["resourceVersion"])
