"""Calls the ledger example with grpcio, a client that shares no code with the server.

Usage: ledger_client.py ADDRESS SQLITE_FILE, with protoc's stubs on the module path.
"""

import contextlib
import sqlite3
import sys
import time
import unittest
import uuid

import grpc
from google.rpc import error_details_pb2, status_pb2
from ledger.v1 import ledger_pb2 as pb
from ledger.v1.ledger_pb2_grpc import LedgerServiceStub

ADDRESS, DATABASE = sys.argv[1:]
PATIENCE = 60


class Ledger:
    """One tenant's view of the ledger."""

    def __init__(self, channel):
        self.stub = LedgerServiceStub(channel)
        self.untyped_transfer = channel.unary_unary("/ledger.v1.LedgerService/Transfer")
        self.token = ("authorization", f"Bearer {uuid.uuid4()}")
        self.open("alice", 1000)
        self.open("bob", 0)

    def call(self, method, request, *, timeout=PATIENCE, metadata=()):
        """Returns the reply, and whether it is marked as a replay."""
        reply, call = method.with_call(request, timeout=timeout, metadata=(self.token, *metadata))
        return reply, ("idempotent-replayed", "true") in call.initial_metadata()

    def open(self, name, balance):
        self.call(self.stub.OpenAccount, pb.OpenAccountRequest(name=name, balance=balance))

    def send(self, request, **options):
        """Sends a transfer. One that is given as bytes is answered in bytes."""
        method = self.untyped_transfer if isinstance(request, bytes) else self.stub.Transfer
        return self.call(method, request, **options)

    def balance(self, name="alice"):
        return self.call(self.stub.GetAccount, pb.GetAccountRequest(name=name))[0].account.balance

    def transfers(self):
        request = pb.ListTransfersRequest(account="bob")
        replies = self.stub.ListTransfers(request, timeout=PATIENCE, metadata=[self.token])
        return [reply.transfer for reply in replies]


def transfer(**fields):
    return pb.TransferRequest(**{"request_id": "k", "from": "alice", "to": "bob", "amount": 100, **fields})


def reason(error):
    """The reason of onceward's refusal, or None if the error is not one."""
    details = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
    info = error_details_pb2.ErrorInfo()
    for detail in status_pb2.Status.FromString(details).details:
        if detail.Unpack(info) and info.domain == "onceward":
            return info.reason
    return None


@contextlib.contextmanager
def database_locked():
    with contextlib.closing(sqlite3.connect(DATABASE, timeout=PATIENCE, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


class LedgerTest(unittest.TestCase):
    def setUp(self):
        self.channel = grpc.insecure_channel(ADDRESS, options=[("grpc.enable_http_proxy", 0)])
        self.addCleanup(self.channel.close)
        self.ledger = Ledger(self.channel)

    def fails(self, code, request, **options):
        with self.assertRaises(grpc.RpcError) as caught:
            self.ledger.send(request, **options)
        self.assertEqual(caught.exception.code(), code, caught.exception)
        return caught.exception

    def test_a_retry_gets_the_same_bytes(self):
        request = transfer(labels={f"label {n}": str(n) for n in range(20)}).SerializeToString()
        reply, replayed = self.ledger.send(request)
        self.assertFalse(replayed)
        self.assertEqual(self.ledger.send(request), (reply, True))
        self.assertEqual(self.ledger.balance(), 900)
        self.assertEqual(self.ledger.transfers(), [pb.TransferResponse.FromString(reply).transfer])

    def test_the_key_may_move_from_the_field_to_metadata(self):
        reply, _ = self.ledger.send(transfer())
        again = self.ledger.send(transfer(request_id=""), metadata=[("idempotency-key", "k")])
        self.assertEqual(again, (reply, True))

    def test_the_encoding_of_a_map_does_not_matter(self):
        rest = transfer().SerializeToString()
        full = pb.TransferRequest(labels={"a": "1"}).SerializeToString()
        empty = pb.TransferRequest(labels={"b": ""}).SerializeToString()
        empty_as_prost_writes_it = b"\x2a\x03\x0a\x01b"
        self.assertNotEqual(empty, empty_as_prost_writes_it)
        reply, _ = self.ledger.send(rest + full + empty)
        self.assertEqual(self.ledger.send(rest + empty + full), (reply, True))
        self.assertEqual(self.ledger.send(rest + full + empty_as_prost_writes_it), (reply, True))

    def test_a_key_reused_for_another_request_is_refused(self):
        self.ledger.send(transfer(labels={"a": "1"}))
        for other in (transfer(labels={"a": "1"}, amount=101), transfer(labels={"a": "2"})):
            self.assertEqual(reason(self.fails(grpc.StatusCode.INVALID_ARGUMENT, other)), "KEY_REUSED")
        self.assertEqual(self.ledger.balance(), 900)

    def test_tenants_do_not_share_keys(self):
        self.ledger.send(transfer())
        other = Ledger(self.channel)
        other.send(transfer(amount=1))
        self.assertEqual((self.ledger.balance(), other.balance()), (900, 999))

    def test_a_caller_that_gives_up_can_retry(self):
        with database_locked():
            self.fails(grpc.StatusCode.DEADLINE_EXCEEDED, transfer(), timeout=0.3)
        self.ledger.send(transfer())
        self.assertEqual(self.ledger.balance(), 900)

    def test_the_protos_timeout_ends_a_call_with_a_later_deadline(self):
        with database_locked():
            started = time.monotonic()
            error = self.fails(grpc.StatusCode.DEADLINE_EXCEEDED, transfer())
            self.assertGreater(time.monotonic() - started, 4.9)
        self.assertEqual(reason(error), "TIMEOUT")
        self.assertFalse(self.ledger.send(transfer())[1])
        self.assertEqual(self.ledger.balance(), 900)

    def test_a_failed_transfer_changes_nothing_and_frees_its_key(self):
        self.ledger.open("rich", 2**63 - 1)
        for code, fields in [
            (grpc.StatusCode.FAILED_PRECONDITION, {"amount": 1001}),
            (grpc.StatusCode.FAILED_PRECONDITION, {"to": "rich"}),
            (grpc.StatusCode.NOT_FOUND, {"to": "nobody"}),
            (grpc.StatusCode.INVALID_ARGUMENT, {"amount": -1}),
            (grpc.StatusCode.INVALID_ARGUMENT, {"to": "b\0b"}),
        ]:
            self.assertIsNone(reason(self.fails(code, transfer(**fields))))
        self.ledger.send(transfer(validate_only=True))
        self.assertEqual(self.ledger.balance(), 1000)
        self.ledger.send(transfer(amount=1000))
        self.assertEqual((self.ledger.balance(), self.ledger.balance("bob")), (0, 1000))

    def test_calls_with_no_key_all_run_and_stream_back_in_order(self):
        made = [self.ledger.send(transfer(request_id="", amount=1))[0].transfer for _ in range(101)]
        self.assertEqual(self.ledger.transfers(), made)

    def test_a_call_with_no_token_is_refused(self):
        self.ledger.token = ("authorization", "")
        self.fails(grpc.StatusCode.UNAUTHENTICATED, transfer())


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
