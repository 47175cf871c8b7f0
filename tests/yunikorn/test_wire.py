"""YuniKorn's method paths and field numbers, spelled out here so that a mistake in our .proto cannot hide."""

from harness import TIMEOUT, YunikornTest, config, leaf


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(message):
    """From a dictionary by field number, of integers, strings and such dictionaries."""
    data = b""
    for number, value in message.items():
        if isinstance(value, int):
            data += varint(number << 3) + varint(value)
        else:
            body = value.encode() if isinstance(value, str) else encode(value)
            data += varint(number << 3 | 2) + varint(len(body)) + body
    return data


def decode(data, *path):
    """The value at a path of field numbers, taking the last of a repeated field."""
    if not path:
        return data
    rest, fields = iter(data), {}

    def finish(byte):
        return byte if byte < 128 else byte & 127 | finish(next(rest)) << 7

    for byte in rest:
        tag, value = finish(byte), finish(next(rest))
        fields[tag >> 3] = bytes(next(rest) for _ in range(value)) if tag & 7 == 2 else value
    return decode(fields[path[0]], *path[1:])


def vcore(amount):
    return {1: {1: "vcore", 2: {1: amount}}}


class Wire(YunikornTest):
    def exchange(self, rpc, request):
        replies = []
        self.stream(self.channel.stream_stream(f"/si.v1.Scheduler/{rpc}"), replies.append).send(encode(request))
        return self.until(f"a reply to {rpc}", lambda: replies)[0]

    def test_from_registration_to_an_allocation(self):
        self.launch()
        register = self.channel.unary_unary("/si.v1.Scheduler/RegisterResourceManager")
        self.assertEqual(register(encode({1: "rm", 2: "1", 3: "queues", 5: config(leaf("a"))}), timeout=TIMEOUT), b"")

        reply = self.exchange("UpdateNode", {1: {1: "n", 2: 1, 3: {1: "si/hostname", 2: "n"}, 4: vcore(2000)}, 2: "rm"})
        self.assertEqual(decode(reply, 2, 1), b"n")

        application = {1: "job", 2: "root.a", 3: "default", 4: {1: "ann", 2: "staff"}, 7: vcore(1500), 8: "Hard"}
        self.assertEqual(decode(self.exchange("UpdateApplication", {1: application, 3: "rm"}), 2, 1), b"job")

        ask = {1: "key", 5: vcore(1500), 9: "job", 10: "default", 11: "workers", 12: 1}
        new = decode(self.exchange("UpdateAllocation", {3: "rm", 4: ask}), 1)
        self.assertEqual([decode(new, number) for number in (1, 8, 9, 11, 12)], [b"key", b"n", b"job", b"workers", 1])
        self.assertEqual((decode(new, 5, 1, 1), decode(new, 5, 1, 2, 1)), (b"vcore", 1500))
