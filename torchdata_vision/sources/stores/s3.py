"""Reads from S3 that name the version they get. s3fs's own leave the ETag out."""

from typing import Any

from .replies import Version


def read(client: Any, path: str, timeout: float, **conditions: str) -> tuple[bytes, Version]:
    """One GetObject request through an s3fs ``client``. ``conditions`` are its ``Range`` and ``IfMatch``."""
    from fsspec.asyn import sync

    bucket, key, version_id = client.split_path(path)
    chosen = {"VersionId": version_id} if version_id else {}
    reply = client.call_s3("get_object", Bucket=bucket, Key=key, timeout=timeout, **chosen, **conditions)
    try:
        data = sync(client.loop, reply["Body"].read, timeout=timeout)
    finally:
        client.loop.call_soon_threadsafe(reply["Body"].close)
    return data, Version.in_info({"size": None if conditions else len(data), "ETag": reply.get("ETag")})
