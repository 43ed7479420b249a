"""MinIO on a free loopback port, with its console and update checks off."""

from __future__ import annotations

import http.client
import json
import secrets
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Iterator, Mapping

from bench import programs
from bench.process import free_port, service

REGION = "us-east-1"
UPLOADERS = 4


def _drop_expect_header(request: Any, **_event: object) -> None:
    del request.headers["Expect"]


class Minio:
    """`client` is botocore's S3 client; `env` holds the variables that reach this server."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.endpoint = self.url = f"http://127.0.0.1:{port}"
        self.access_key = "epochfs"
        self.secret_key = secrets.token_hex(20)
        self.env = {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
        }
        self.client = self._make_client()

    def _make_client(self) -> Any:
        try:
            import botocore.config
            import botocore.session
        except ImportError:
            raise programs.Missing("botocore is not installed; run `make deps`") from None
        # No profile of the user's may take part, whatever the environment names.
        unset = {"profile": (None, None, None, None)}
        client = botocore.session.Session(session_vars=unset).create_client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=REGION,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=botocore.config.Config(s3={"addressing_style": "path"}, proxies={}),
        )
        # With "Expect: 100-continue", uploading an empty object can stall for 30 s.
        client.meta.events.register("before-sign.s3", _drop_expect_header)
        return client

    def ready(self) -> bool:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            try:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
            except OSError:
                return False

    def bucket(
        self,
        objects: Mapping[str, bytes | Path] | Path | None = None,
        *,
        name: str | None = None,
        public: bool = False,
    ) -> str:
        """Makes a bucket of objects, or of a directory's files, and returns its name."""
        name = name or f"bucket-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        if public:
            statement = {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": ["s3:ListBucket", "s3:GetObject"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
            self.client.put_bucket_policy(Bucket=name, Policy=policy)
        self.put(name, objects or {})
        return name

    def put(self, bucket: str, objects: Mapping[str, bytes | Path] | Path) -> None:
        if isinstance(objects, Path):
            root = objects
            objects = {str(p.relative_to(root)): p for p in root.rglob("*") if p.is_file()}

        def upload(key: str, body: bytes | Path) -> None:
            if isinstance(body, Path):
                with body.open("rb") as file:
                    self.client.put_object(Bucket=bucket, Key=key, Body=file)
            else:
                self.client.put_object(Bucket=bucket, Key=key, Body=body)

        with ThreadPoolExecutor(UPLOADERS) as pool:
            list(pool.map(upload, objects.keys(), objects.values()))


@contextmanager
def minio(data: Path | None = None) -> Iterator[Minio]:
    """Keeps its objects in `data`, by default a temporary directory."""
    program = programs.conda_program("minio")
    with tempfile.TemporaryDirectory(prefix="epochfs-minio-") as scratch:
        home = Path(scratch)
        data = data or home / "data"
        data.mkdir(parents=True, exist_ok=True)
        server = Minio(free_port())
        env = programs.hermetic_environment(home)
        env.update(
            MINIO_ROOT_USER=server.access_key,
            MINIO_ROOT_PASSWORD=server.secret_key,
            MINIO_BROWSER="off",
            MINIO_UPDATE="off",
            MINIO_CALLHOME_ENABLE="off",
            MINIO_API_ODIRECT="off",  # Serves from the page cache, as nginx does.
            MINIO_CI_CD="on",  # Accepts a data directory on the root disk.
        )
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{server.port}", data]
        with service(command, home / "log", env) as running:
            running.wait_ready(server.ready)
            yield server
