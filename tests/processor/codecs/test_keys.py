import contextlib
import random
import re

import pytest
from confluent_kafka.serialization import IntegerSerializer

from processor.codecs.keys import KEY_FORMATS
from processor.codecs.schemas import framed
from processor.refusals import RefusalError
from processor.settings import parse_settings
from producers import DriftlineError
from tests.support import protos
from tests.support.samples import record


def refusal(read, name, key):
    with pytest.raises(RefusalError) as caught:
        read.key(name, key)
    assert caught.value.reason == "invalid_key"
    return re.findall(r'`key_format = "(\w+)"`', str(caught.value))


def test_whole_numbers(read):
    assert read.key("int", IntegerSerializer()(-200)) == "-200"
    assert read.key("long", b"\0\0\0\0\0\0\0\xc8") == "200"


@pytest.mark.parametrize(
    "key", ["7", "shop", "store-17", "a\x1fb\x1fcdef", "\tkey", "Åre", "\x01x"]
)
def test_text_of_any_length_stays_text(read, key):
    assert read.key("string", key.encode()) == key


@pytest.mark.parametrize("number", [0, 7, 200, -1, 0x1122334455667778])
def test_a_long_is_not_taken_for_text(read, number):
    assert refusal(read, "string", number.to_bytes(8, signed=True)) == ["long"]


def test_a_refusal_names_the_key_format(read, registry):
    avro = registry.avro("t", "string", of_keys=True)("north")
    assert refusal(read, "string", b"\0\0\0\7") == ["int"]
    assert refusal(read, "int", bytes(8)) == refusal(read, "avro", bytes(8)) == ["long"]
    assert refusal(read, "long", b"north") == refusal(read, "avro", b"north") == ["string"]
    assert "avro" in refusal(read, "string", avro)
    assert refusal(read, "protobuf", avro) == ["avro"]
    assert refusal(read, "avro", None) == refusal(read, "string", b"") == []


def test_a_described_key_is_its_fields_as_text(read, registry):
    def avro(schema, key):
        return read.key("avro", registry.avro("t", schema, of_keys=True)(key))

    assert avro("long", 200) == avro(record("Key", id="int"), {"id": 200}) == "200"
    assert avro(record("Key", store="string", item="int"), {"store": "a/b", "item": 7}) == "a%2Fb/7"
    assert avro("bytes", b"\xff\0") == "/wA="
    with pytest.raises(RefusalError, match="'id' is missing"):
        avro(record("Key", id=["null", "int"]), {"id": None})
    write = registry.json_schema("t", {"title": "Key", "type": "string"}, of_keys=True)
    assert read.key("json_schema", write("north")) == "north"


def test_a_key_of_no_bytes_whose_schema_is_in_a_header(read, registry):
    kind = protos.compiled("Key", protos.file(protos.message("Key", id="int64")))
    key = registry.protobuf("t", kind, of_keys=True, headers=(headers := []))(kind(id=0))
    assert (key, read.key("protobuf", key, headers)) == (b"", "0")


@pytest.mark.parametrize("name", KEY_FORMATS)
def test_any_bytes_give_text_or_a_refusal(name, read, registry):
    prefix = framed(registry.add("t-key", ["string", "double"]), b"")
    keys, chance = KEY_FORMATS[name](read.schemas(prefix, key_format=name)), random.Random(0)
    for _ in range(1000):
        with contextlib.suppress(RefusalError):
            key = chance.choice([b"", prefix]) + chance.randbytes(chance.randrange(10))
            assert keys.text(key).encode()


def test_an_unknown_key_format_is_refused():
    stream = {"task": "regression", "features": 1, "keyed": True, "key_format": "Long"}
    with pytest.raises(DriftlineError, match=r'key_format.*"long"'):
        parse_settings({"streams": {"s": stream}})
