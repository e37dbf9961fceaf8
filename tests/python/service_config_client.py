"""Calls the probe's bank with grpcio, which has no retry logic but what the service config gives it.

Usage: service_config_client.py ADDRESS SERVICE_CONFIG_JSON, with protoc's stubs on the module path.
It prints how each call ended. The test that runs it breaks the connection and judges the result.
"""

import re
import sys

import grpc
from probe.v1.probe_pb2 import Command
from probe.v1.resilience_pb2_grpc import BankServiceStub
from probe.v1.script_pb2 import Action, Failure

UNAVAILABLE = Action(fail=Failure(code=grpc.StatusCode.UNAVAILABLE.value[0]))


def report(method, name, key, *script):
    """Has the handler leave the mark `name`, write it as its effect, and then follow `script`."""
    effect = Action(sql=f"INSERT INTO effects VALUES ('{name}')")
    try:
        _, call = method.with_call(Command(request_id=key, script=[Action(mark=name), effect, *script]))
    except grpc.RpcError as error:
        details = dict(error.trailing_metadata()).get("grpc-status-details-bin", b"")
        said = re.search(rb"effect..([a-z]+)", details, re.DOTALL)
        print(f"{name}: {error.code().name}" + (f", effect {said[1].decode()}" if said else ""))
    else:
        replayed = ("idempotent-replayed", "true") in call.initial_metadata()
        print(f"{name}: {'replayed' if replayed else 'first'}")


def main(address, config):
    options = [("grpc.service_config", config), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        bank = BankServiceStub(channel)
        report(bank.Settle, "lost", b"1", Action(gate="g"))
        report(bank.Settle, "limited", b"2")
        report(bank.Transfer, "may have no key", b"", UNAVAILABLE)
        report(bank.Settle, "ran, then limited", b"3", UNAVAILABLE)


if __name__ == "__main__":
    main(*sys.argv[1:])
