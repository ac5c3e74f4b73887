"""The message classes of `protocol.proto`.

They are built at run time from its descriptor set. Generated modules would tie the package to one range
of protobuf versions, and the default pool would clash with other packages' copies of the protocol.
"""

from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, message_factory

Message = Any  # A type checker cannot see the fields of a class that is built at run time.

CARRY_ON, CLOSING = 200, 400  # Header.status

_descriptors = resources.files("sparring.engines.unity").joinpath("protocol.binpb").read_bytes()
# GetMessages puts the files in a new pool of their own.
_classes: dict[str, Any] = message_factory.GetMessages(
    list(descriptor_pb2.FileDescriptorSet.FromString(_descriptors).file)
)

Envelope = _classes["sparring.unity.Envelope"]
RecordList = _classes["sparring.unity.RecordList"]
ScalarRecordList = _classes["sparring.unity.ScalarRecordList"]
MergedRecordList = _classes["sparring.unity.MergedRecordList"]
ActionList = _classes["sparring.unity.ActionList"]
Capabilities = _classes["sparring.unity.Capabilities"]
Brain = _classes["sparring.unity.Brain"]
DemoHeader = _classes["sparring.unity.DemoHeader"]
DemoStep = _classes["sparring.unity.DemoStep"]
ScalarRecord = _classes["sparring.unity.ScalarRecord"]
