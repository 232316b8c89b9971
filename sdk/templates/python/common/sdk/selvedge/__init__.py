"""Write Selvedge plugins in Python.

A plugin's `app.py` exports what `request_filter`, `response_filter`, `transform`, `handler` or
`selvedge.aggregate.aggregator` makes of its code. An exception goes to the plugin's log and fails the request.

The runtime never frees the bytes that an instance writes, so `memory_mb` limits them. A body that is handed on as it
came does not count.

A module's top level runs once, during the build. Import everything there, because a running plugin has no files to
import from. Ask for settings only in functions, because the build has no host.
"""

from . import data, log
from ._body import Body, BodyError
from ._fetch import FetchError, Pending, fetch, send
from ._filter import request_filter, response_filter
from ._handle import handler
from ._heads import HeadError, RequestHead, ResponseHead
from ._messages import Headers, Request, Response
from ._services import Client, client, config, count, only_settings, profile, secret, setting
from ._transform import Pipe, transform

__all__ = [
    "Body",
    "BodyError",
    "Client",
    "FetchError",
    "HeadError",
    "Headers",
    "Pending",
    "Pipe",
    "Request",
    "RequestHead",
    "Response",
    "ResponseHead",
    "client",
    "config",
    "count",
    "data",
    "fetch",
    "handler",
    "log",
    "only_settings",
    "profile",
    "request_filter",
    "response_filter",
    "secret",
    "send",
    "setting",
    "transform",
]
