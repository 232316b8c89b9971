"""A transform: it changes a body as that streams by. The original and the result are both cached."""

from urllib.parse import SplitResult

from selvedge import Pipe, ResponseHead, profile, transform


def shout(url: SplitResult, response: ResponseHead, body: Pipe) -> None:
    response.headers["x-device"] = profile("device") or ""
    for chunk in body:
        body.write(chunk.upper())


Transformer = transform(shout)
