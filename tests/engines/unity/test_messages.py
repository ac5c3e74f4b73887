import subprocess
import sys
from pathlib import Path

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from sparring.engines.unity import messages

FOLDER = Path(messages.__file__).parent


def test_the_descriptor_set_is_the_compiled_proto_file(tmp_path):
    compiled = tmp_path / "protocol.binpb"
    command = ["-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={compiled}", "protocol.proto"]
    subprocess.run([sys.executable, *command], cwd=FOLDER, check=True)

    committed = (FOLDER / "protocol.binpb").read_bytes()
    assert FileDescriptorSet.FromString(committed) == FileDescriptorSet.FromString(compiled.read_bytes())


def test_the_messages_stay_out_of_the_default_pool():
    assert messages.Envelope.DESCRIPTOR.file.pool is not descriptor_pool.Default()
